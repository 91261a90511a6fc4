// Small tensors that expansions are made of.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// A number, or a tensor of one element, with rank 0 and in this type.
Value lone(const Operand& value, DType dtype);

/// As `to_value`, but a size that was read from a tensor is that tensor again. A launch that takes
/// a size is planned anew for each number; one that takes a tensor is not.
Value as_tensor(const Size& size);

/// The positions along one axis of x, as i64 that broadcast to x.
Value positions_along(const Sizes& sizes, std::int64_t axis);
inline Value positions_along(const Value& x, std::int64_t axis) {
  return positions_along(x.sizes(), axis);
}

}  // namespace spool::ops
