// The kernels of Winograd's method.
#pragma once

#include <cstddef>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// The transforms for a 3 x 3 kernel and a square of `side` by `side` results. Each position of the
/// transformed square, which is two wider, is `position_stride` from the next. Counts of channels
/// are multiples of 16.
struct WinogradTransforms {
  /// The part of a square that is inside the result.
  struct Inside {
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t channels;
  };
  static constexpr std::size_t kMostPositions = 36;

  std::int64_t side;
  /// To a panel for each position, from a matrix of 9 taps by `inputs`, whose elements are each
  /// 16 weights.
  void (*weights)(Strided<const float> taps, std::int64_t inputs, float* to,
                  std::int64_t position_stride);
  /// From the channels of each pixel of the wider square.
  void (*input)(const float* const* pixels, std::int64_t channels, float* to,
                std::int64_t position_stride);
  /// To a matrix of pixels.
  void (*output)(const float* from, std::int64_t position_stride, Inside inside, Strided<float> to,
                 const Finish& finish);

  /// The transposes of `output` and `weights`.
  void (*output_grad)(Strided<const float> from, Inside inside, float* to,
                      std::int64_t position_stride);
  void (*weights_grad)(const float* from, std::int64_t position_stride, std::int64_t count,
                       float* taps, std::int64_t tap_stride);
};

struct WinogradKernels {
  WinogradTransforms small;
  WinogradTransforms large;
};

}  // namespace spool::cpu::simd
