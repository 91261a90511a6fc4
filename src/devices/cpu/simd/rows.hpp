// The kernels of softmax and normalisation.
#pragma once

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// Dense rows, of which every tensor in a call has as many.
struct Rows {
  std::int64_t count;
  std::int64_t width;
};

struct Norm {
  const float* scale;
  const float* bias;  ///< Null for RMS normalisation, which does not take off the mean either.
  float epsilon;
};

struct NormGradients {
  const float* dy;
  const float* residual;  ///< To add to dx. May be null.
  float* dx;
  float* sums;  ///< Over the rows, in order: the gradient of the scale, and then of the bias.
};

/// A result may be an input. No row's result depends on which others it is taken with.
struct RowKernels {
  /// Each row is then multiplied by its factor, unless those are null.
  void (*softmax)(float* y, const float* x, Rows rows, const float* factors);
  /// log(softmax(x)) is (x - largest) - log_total.
  struct LogSum {
    float largest;
    float log_total;
  };
  void (*log_sums)(LogSum* sums, const float* x, Rows rows);
  void (*log_softmax)(float* y, const float* x, Rows rows);
  void (*normalize)(float* y, const float* x, Rows rows, const Norm& norm);
  /// Of layer normalisation, whose bias it does not need.
  void (*normalize_grad)(const NormGradients& gradients, const float* x, Rows rows,
                         const Norm& norm);
  /// y is the sum, in order, of rows that are `stride` apart.
  void (*add_rows)(float* y, const float* x, Rows rows, std::int64_t stride);
};

}  // namespace spool::cpu::simd
