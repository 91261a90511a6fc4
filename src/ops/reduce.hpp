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
/// x itself, for which `sum_to` the sizes of `total`, of the same rank, gives that without a pass.
Value with_known_sum(const Value& x, const Value& total);

}  // namespace spool::ops
