#pragma once

#include <spool/ops.hpp>

#include "graph/node.hpp"

namespace spool::ops {

/// Any expression over broadcast inputs. The compiler turns every scalar operator into one.
extern const Op kMap;

Value map(Expression body, Values inputs, const Sizes& domain, const Sizes& arguments = {});

/// A constant of rank 0.
Value scalar(DType dtype, double value);

/// The two sides of `clip`.
Value at_least(const Value& x, const Operand& low);
Value at_most(const Value& x, const Operand& high);

/// Integers give integers, rounded toward zero; for floats it is `div`.
Value div_truncating(const Operand& a, const Operand& b);

/// The size, if the value is what `to_value` makes of one in i64.
std::optional<Size> size_held_by(const Value& value);

/// The one number that fills a value: a constant of one element, under any views.
std::optional<Scalar> filling(const Value& value);
/// Whether a float value is filled with this number, to the precision of f32.
bool is_filled_with(const Value& value, double number);

inline bool is(const Value& value, ScalarOp op) { return value.node().op->scalar == op; }

}  // namespace spool::ops
