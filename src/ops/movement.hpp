// Operations that copy elements to new places.
#pragma once

#include <spool/ops/index.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

extern const Op kConcat, kGather, kScatter;

/// A tensor of `sizes` that is filled with `value`, but for the elements of x, which lie `steps`
/// apart from position `before` on.
Value spread(const Value& x, const Sizes& before, const Ints& steps, const Sizes& sizes,
             double value = 0);

/// x with `value` after its elements, so that the axis has this size.
Value filled_up(const Value& x, std::int64_t axis, const Size& size, double value = 0);
/// An axis as two, of which the second has `run` elements. Zeros fill the last run.
Value in_runs(const Value& x, std::int64_t axis, std::int64_t run);

/// `Op::transposed`, for an operation whose attribute "axis" is all that refers to axes.
Value remake_along_axis(const Node& node, const Values& inputs, const Ints& order);

}  // namespace spool::ops
