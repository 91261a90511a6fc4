#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// Folds each input, keeping the rank. Until the compiler fuses a prologue into it, its body
/// returns its inputs as they are.
extern const Op kReduce;

/// Sums tensors of equal sizes in one pass, over the axes where `sizes` would broadcast to theirs.
Values sums_to(const Values& xs, const Sizes& sizes);
/// Undoes a broadcast from `sizes`.
Value sum_to(const Value& x, const Sizes& sizes);

}  // namespace spool::ops
