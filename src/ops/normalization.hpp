#pragma once

#include <spool/ops/network.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// (x, scale, bias), over the last axis.
extern const Op kLayerNorm;
/// Its rule. The gradient that x has `so_far`, if that is a value, is added in the same pass.
Values grad_of_layer_norm(const Backward& b, const Value& so_far);

/// (x, scale, bias, mean, variance), with the channels last and the running statistics.
extern const Op kBatchNorm;

/// Statistics over some axes, which they keep as size 1. The variance is taken about the mean, in a
/// second pass, so that it does not cancel when the mean is large.
struct Moments {
  Moments(const Value& x, const Ints& axes, double epsilon);

  Value average;
  Value centred;
  Value variance;
  Value inverse_deviation;
};

/// 1 / sqrt(mean(x²) + epsilon) over these axes, which it keeps as size 1. It is computed and given
/// in f32 if x is narrower, where the squares would overflow.
Value inverse_rms(const Value& x, const Ints& axes, double epsilon);

/// A `kBatchNorm` is x * factor + shift.
struct Affine {
  Value factor;
  Value shift;
};
Affine batch_norm_affine(const Node& node);

/// The result, and in training the new running mean and variance.
Values batch_norm_results(const Values& inputs, const BatchNormOptions& options);

}  // namespace spool::ops
