#pragma once

#include <spool/ops.hpp>

#include "graph/node.hpp"

namespace spool::ops {

/// Over the last axis; with the flag "log", its logarithm.
extern const Op kSoftmax;

struct AttentionOptions {
  double scale = 1;
  /// Whether a query whose scores are all -inf gives zeros, and not NaN.
  bool zero_masked_rows = false;
  /// Whether any query whose softmax is NaN does, for whatever reason.
  bool zero_nan_rows = false;
};

/// As `attention`, but k and v may have fewer heads than q. Each then serves a run of q's heads.
Value attend(const Value& q, const Value& k, const Value& v, const Value& bias,
             const AttentionOptions& options);

}  // namespace spool::ops
