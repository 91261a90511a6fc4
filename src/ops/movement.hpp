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

/// `Op::transposed`, for an operation whose attribute "axis" is all that refers to axes.
Value remake_along_axis(const Node& node, const Values& inputs, const Ints& order);

}  // namespace spool::ops
