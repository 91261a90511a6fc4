// What the operations that take indices share in reading their operands.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// Integers of any type, in one that the primitives take.
Value as_indices(const Value& indices);
/// What is to be written into x. Refuses another element type.
Value as_elements(const Operand& operand, const Value& x);

/// An i64 zero for each index, to be added to what depends on it: computing them fails the call if
/// one is out of range. The cost does not depend on `size`.
Value zeros_if_in_range(const Value& indices, const Size& size, bool from_end = true);

/// `arranged`, but with the names of `target`, so that a message can mention them.
Value aligned(const Value& x, std::span<const Axis> target);
/// `aligned` with a model of equal rank, but for one axis, which x may call as it likes.
Value aligned_along(const Value& x, const Value& model, std::int64_t axis);
/// x, bare, arranged and broadcast to `axes`. A refusal says that those are of `whole`.
Value stretched(const Value& x, const std::vector<Axis>& axes, std::string_view whole);

}  // namespace spool::ops
