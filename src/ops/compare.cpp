#include "ops/operands.hpp"

namespace spool {
namespace {

using enum ops::Takes;
using ops::scalar_operator;

const Op kEqual = scalar_operator<ScalarOp::kEqual>();
const Op kLess = scalar_operator<ScalarOp::kLess>();
const Op kLessEqual = scalar_operator<ScalarOp::kLessEqual>();
const Op kSelect = scalar_operator<ScalarOp::kSelect>([](const Backward& b) {
  return Values{Value(), where(b.input(0), b.dy(), 0), where(b.input(0), 0, b.dy())};
});

Value compared(std::string_view name, const Operand& a, const Operand& b, Comparison op) {
  return ops::elementwise(name, kAnything, {a, b}, [&](const Values& v) {
    switch (op) {
      case Comparison::kEq: return make(kEqual, v);
      case Comparison::kNe: return bitwise_not(make(kEqual, v));
      case Comparison::kLt: return make(kLess, v);
      case Comparison::kLe: return make(kLessEqual, v);
      case Comparison::kGt: return make(kLess, {v[1], v[0]});
      case Comparison::kGe: return make(kLessEqual, {v[1], v[0]});
    }
    fail("there is no comparison {}", static_cast<int>(op));
  });
}

Value truth(const Operand& x) {
  const Value value = ops::as_value(x, ops::shared_dtype({x}));
  return cast(value, DType::kBool).named(value.name());
}

Value logic(std::string_view name, const Operand& a, const Operand& b,
            Value (*on_bools)(const Operand&, const Operand&)) {
  return ops::written(name, {a, b}, [&] {
    return ops::on_meeting({truth(a), truth(b)},
                           [&](const Values& v) { return on_bools(v[0], v[1]); });
  });
}

/// |a - b| as a float. That of two integers is found exactly first.
Value distance(const Value& a, const Value& b) {
  if (is_float(a.dtype())) return abs(a - b);
  return cast(cast(maximum(a, b) - minimum(a, b), ops::unsigned_like(a.dtype())), DType::kF32);
}

}  // namespace

Value compare(const Operand& a, const Operand& b, Comparison op, bool packed) {
  return ops::written("compare", {a, b}, [&] {
    const Value mask = compared("compare", a, b, op);
    return packed ? ops::pack_bits(mask, 1, DType::kU8) : mask;
  });
}

// clang-format off
Value equal(const Operand& a, const Operand& b) {
  return compared("equal", a, b, Comparison::kEq); }
Value not_equal(const Operand& a, const Operand& b) {
  return compared("not_equal", a, b, Comparison::kNe); }
Value less(const Operand& a, const Operand& b) {
  return compared("less", a, b, Comparison::kLt); }
Value less_equal(const Operand& a, const Operand& b) {
  return compared("less_equal", a, b, Comparison::kLe); }
Value greater(const Operand& a, const Operand& b) {
  return compared("greater", a, b, Comparison::kGt); }
Value greater_equal(const Operand& a, const Operand& b) {
  return compared("greater_equal", a, b, Comparison::kGe); }
Value logical_and(const Operand& a, const Operand& b) {
  return logic("logical_and", a, b, bitwise_and); }
Value logical_or(const Operand& a, const Operand& b) {
  return logic("logical_or", a, b, bitwise_or); }
Value logical_xor(const Operand& a, const Operand& b) {
  return logic("logical_xor", a, b, bitwise_xor); }
// clang-format on

Value logical_not(const Value& x) {
  return ops::written("logical_not", {x}, [&] { return bitwise_not(truth(x)); });
}

Value isclose(const Operand& a, const Operand& b, double rtol, double atol) {
  return ops::formula("isclose", kNumbers, {a, b}, [&](const Values& v) {
    const Value apart = distance(v[0], v[1]);
    const Value allowed = abs(cast(v[1], apart.dtype())) * rtol + atol;
    return logical_or(equal(v[0], v[1]), logical_and(less_equal(apart, allowed), isfinite(apart)));
  });
}

Value where(const Value& cond, const Operand& a, const Operand& b, bool packed) {
  return ops::written("where", {cond, a, b}, [&] {
    if (packed && cond.dtype() != DType::kU8)
      fail("a packed mask must be u8, not {}", cond.dtype());
    if (!packed && cond.dtype() != DType::kBool)
      fail("the condition must be bool, not {}", cond.dtype());
    Values values = ops::of_one_type({a, b}, kAnything);
    values.insert(values.begin(), packed ? truth(ops::unpack_bits(cond, 1)) : cond);
    return ops::on_meeting(values, [](const Values& v) { return make(kSelect, v); });
  });
}

}  // namespace spool
