// The kernels of products in f32.
#pragma once

#include <array>
#include <span>

#include "devices/cpu/simd/kernels.hpp"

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
};

inline constexpr std::array<std::int64_t, 1> kOneSegment{0};

struct ProductKernels {
  /// Multiples of these are the sizes at which `multiply` is fastest.
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const Block& block);
  /// y = M x and y = x M, for a matrix whose rows are dense and `stride` apart. They read it in
  /// place, and once.
  void (*dot_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                   std::int64_t rows, std::int64_t columns);
  void (*blend_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                     std::int64_t rows, std::int64_t columns);
};

}  // namespace spool::cpu::simd
