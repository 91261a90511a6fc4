// The kernels of products in f32.
#pragma once

#include <array>
#include <span>

#include "devices/cpu/simd/kernels.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu::simd {

/// C = A B, where B is in panels and element (row, segment * run + k) of A is
/// a[rows[row] + segments[segment] + k * step]. That one form reads a matrix, its transpose, the
/// patches of an image, and their transpose, all in place.
struct Block {
  const float* a;
  std::span<const std::int64_t> rows;
  std::span<const std::int64_t> segments;
  std::int64_t run;
  std::int64_t step;
  const float* panels;
  std::int64_t panel_stride;
  std::int64_t columns;
  float* c;
  std::int64_t c_stride;
  bool accumulate = false;  ///< Continue the sums that are in C.
  Finish finish{};
  /// From one row of a panel to the next. A row-major matrix is panels that lie 16 apart.
  std::int64_t panel_step = primitives::kPanel;
  /// If B is not in the cache: the panels that are wanted after these. Each group of panels is then
  /// fetched while the one before it is in use.
  const float* next_panels = nullptr;
};

inline constexpr std::array<std::int64_t, 1> kOneSegment{0};

struct ProductKernels {
  /// Multiples of these are the sizes at which `multiply` is fastest.
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const Block& block);
  /// Copies a matrix whose rows are dense and `stride` apart into panels, in the order in which it
  /// lies. The last is padded with zeros.
  void (*pack_rows)(float* panels, const float* matrix, std::int64_t stride, std::int64_t rows,
                    std::int64_t columns);
  /// y = M x and y = x M, for such a matrix. They read it in place, and once.
  void (*dot_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                   std::int64_t rows, std::int64_t columns);
  void (*blend_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                     std::int64_t rows, std::int64_t columns);
};

}  // namespace spool::cpu::simd
