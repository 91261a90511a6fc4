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

/// What `div_truncating` leaves, with the sign of a.
Value rem(const Operand& a, const Operand& b);

/// To the nearest whole number, ties to even.
Value round(const Value& x);
Value ceil(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value atan(const Value& x);
Value expm1(const Value& x);
Value log1p(const Value& x);
Value is_nan(const Value& x);

/// Of bools or integers, bit by bit.
Value bit_and(const Operand& a, const Operand& b);
Value bit_or(const Operand& a, const Operand& b);
Value bit_xor(const Operand& a, const Operand& b);
Value bit_not(const Value& x);
/// A count past the width shifts every bit out. A signed integer keeps its sign to the right.
Value shift_left(const Operand& a, const Operand& count);
Value shift_right(const Operand& a, const Operand& count);

/// As `cast`, but what lies beyond the type's finite range becomes the nearest end of it.
Value cast_saturating(const Value& x, DType dtype);
/// x in f32 if it is a narrower float, for arithmetic that is to be rounded only at its end.
Value widened(const Value& x);
/// 0, 1, ..., count - 1.
Value arange(const Size& count, DType dtype = DType::kI64);

/// The size, if the value is what `to_value` makes of one in i64.
std::optional<Size> size_held_by(const Value& value);

/// The one number that fills a value: a constant of one element, under any views.
std::optional<Scalar> filling(const Value& value);
/// Whether a float value is filled with this number, to the precision of f32.
bool is_filled_with(const Value& value, double number);

inline bool is(const Value& value, ScalarOp op) { return value.node().op->scalar == op; }

}  // namespace spool::ops
