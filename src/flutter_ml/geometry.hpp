// Ways to move elements that several families of opcodes share. Each bounds its work by the sizes
// of the tensors, whatever numbers a tape holds.
#pragma once

#include <spool/graph.hpp>

#include <functional>

namespace spool::flutter_ml {

inline Sizes sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// A tensor of this shape in which x starts at `by`. What falls outside is cut off, and the rest
/// is `fill`.
Value shifted(Value x, const Shape& by, const Shape& shape, double fill = 0);
/// Likewise, with x at the start.
Value resized(const Value& x, const Shape& shape, double fill = 0);

/// Windows along one axis.
struct Sweep {
  std::int64_t count;
  std::int64_t size;
  std::int64_t stride;
};

/// x with [count, size] in the place of an axis. Past its end there is `fill`.
Value windows(const Value& x, std::int64_t axis, const Sweep& sweep, double fill = 0);

/// Indices, which flutter_ml keeps in floats and rounds toward zero.
struct Positions {
  Positions(const Value& elements, std::int64_t size);

  Value is_inside;  ///< False for NaN.
  Value index;      ///< i64, and 0 where it is not inside.
};

/// The gradient of `linear(x, other)` with respect to an x of this shape. Unlike `grad`, it does
/// not walk through what `other` and `dy` were made from, which is most of a long tape.
Value transposed(const std::function<Value(const Value& x, const Value& other)>& linear,
                 const Shape& shape, const Value& dy, const Value& other = {});

}  // namespace spool::flutter_ml
