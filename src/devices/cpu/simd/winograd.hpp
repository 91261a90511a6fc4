// The kernels of Winograd's method.
#pragma once

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// Winograd's transforms for a 3 x 3 kernel and a square of `side` by `side` results. Each position
/// of the transformed square, which is two wider, is `position_stride` from the next.
struct WinogradTransforms {
  std::int64_t side;
  /// From nine taps of `count` elements each.
  void (*weights)(const float* taps, std::int64_t count, float* to, std::int64_t position_stride);
  /// From the channels of each pixel of the wider square.
  void (*input)(const float* const* pixels, std::int64_t channels, float* to,
                std::int64_t position_stride);
  /// To the `rows` and `columns` of the square that are inside the result.
  void (*output)(const float* from, std::int64_t position_stride, Strided<float> to,
                 std::int64_t rows, std::int64_t columns, const Finish& finish);
};

struct WinogradKernels {
  WinogradTransforms small;
  WinogradTransforms large;
};

}  // namespace spool::cpu::simd
