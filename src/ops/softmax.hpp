#pragma once

#include <spool/ops/network.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// Over the last axis; with the flag "log", its logarithm.
extern const Op kSoftmax;

struct AttendOptions {
  double scale = 1;
  /// Whether a query whose scores are all -inf gives zeros, and not NaN.
  bool zero_masked_rows = false;
  /// Whether any query whose softmax is NaN does, for whatever reason.
  bool zero_nan_rows = false;
  /// Whether the bias is as `causal_bias` would make it, though that is never stored.
  bool causal = false;
};

/// The bias, which may be no value, with -inf for the keys after each query's own. The last query's
/// own is the last key. q and k are [..., position, feature].
Value causal_bias(const Value& bias, const Value& q, const Value& k);

/// The primitive of `attention`, on [batch, head, position, feature]. The bias may be no value.
Value attend(const Value& q, const Value& k, const Value& v, const Value& bias,
             const AttendOptions& options);

}  // namespace spool::ops
