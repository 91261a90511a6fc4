// The kernels of pools and depthwise convolutions.
#pragma once

#include <span>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// One row of the result of a window that keeps channels apart: a pool or a depthwise convolution.
struct WindowRow {
  /// A row of the window that is inside the image.
  struct Line {
    std::int64_t image;    ///< The offset of that row of the image.
    std::int64_t weights;  ///< The offset of that row of the kernel.
  };

  std::span<const Line> lines;
  std::int64_t channels;
  std::int64_t width;  ///< Of the image; the rest are along the same axis.
  std::int64_t result_width;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
};

struct DepthwiseKernels {
  /// A group may have any number of channels that divides this, and has as many outputs.
  std::int64_t lanes;
  void (*convolve)(const WindowRow& row, std::int64_t group, const float* x, const float* weights,
                   float* y, const Finish& finish);
  /// Adds to `dw`, for groups of one channel.
  void (*weight_grad)(const WindowRow& row, const float* x, const float* dy, float* dw);
};

struct PoolKernels {
  void (*max_pool)(const WindowRow& row, const float* x, float* y);
  /// Without a `divisor`, each window is divided by its number of elements inside the image.
  void (*average_pool)(const WindowRow& row, float divisor, const float* x, float* y);
  /// These add to `dx`.
  void (*max_pool_grad)(const WindowRow& row, const float* x, const float* dy, float* dx);
  void (*average_pool_grad)(const WindowRow& row, float divisor, const float* dy, float* dx);
};

}  // namespace spool::cpu::simd
