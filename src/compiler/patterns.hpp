// Small questions that the passes ask about a value. Each gives no value if the answer is no, and
// takes one for a no, so that they chain.
#pragma once

#include "ops/elementwise.hpp"

namespace spool::patterns {

// Not the whole enum, whose `kInput` and `kConstant` would hide the graph's.
using ScalarOp::kAdd;
using ScalarOp::kDiv;
using ScalarOp::kEqual;
using ScalarOp::kErf;
using ScalarOp::kLessEqual;
using ScalarOp::kMul;
using ScalarOp::kNeg;
using ScalarOp::kNot;
using ScalarOp::kRsqrt;
using ScalarOp::kSelect;
using ScalarOp::kSqrt;
using ScalarOp::kSub;

/// An input of the value's node, if that is this operator.
inline Value operand(const Value& value, ScalarOp op, std::size_t input = 0) {
  return value && ops::is(value, op) ? value.node().inputs[input] : Value();
}

/// x, if the value is a float x cast to another float; and otherwise the value itself.
inline Value uncast(const Value& value) {
  const Value x = operand(value, ScalarOp::kCast);
  return x && is_float(x.dtype()) && is_float(value.dtype()) ? x : value;
}

/// The first answer of `match(a, b)` for the two operands of a commutative operator, in either
/// order.
template <class Match>
Value either_order(const Value& value, ScalarOp op, Match match) {
  if (!value || !ops::is(value, op)) return {};
  const Values& operands = value.node().inputs;
  const Value found = match(operands[0], operands[1]);
  return found ? found : match(operands[1], operands[0]);
}

/// x, if the value is a commutative operator on x and this number.
inline Value beside(const Value& value, ScalarOp op, double number) {
  return either_order(value, op, [&](const Value& x, const Value& other) {
    return ops::is_filled_with(other, number) ? x : Value();
  });
}

/// x, if the value is x times a constant or x over one. Multiplies `factor` by what x was.
inline Value scaled(const Value& value, double& factor) {
  if (!value || !is_float(value.dtype())) return {};
  if (const Value divisor = operand(value, ScalarOp::kDiv, 1); divisor && ops::filling(divisor)) {
    factor /= ops::filling(divisor)->real();
    return operand(value, ScalarOp::kDiv);
  }
  return either_order(value, ScalarOp::kMul, [&](const Value& x, const Value& other) {
    if (!ops::filling(other)) return Value();
    factor *= ops::filling(other)->real();
    return x;
  });
}

}  // namespace spool::patterns
