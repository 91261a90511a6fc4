#include <cmath>

#include "ops/operands.hpp"
#include "ops/views.hpp"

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

Value related(const Value& a, const Value& b, Comparison op) {
  switch (op) {
    case Comparison::kEq: return make(kEqual, {a, b});
    case Comparison::kNe: return bitwise_not(make(kEqual, {a, b}));
    case Comparison::kLt: return make(kLess, {a, b});
    case Comparison::kLe: return make(kLessEqual, {a, b});
    case Comparison::kGt: return make(kLess, {b, a});
    case Comparison::kGe: return make(kLessEqual, {b, a});
  }
  fail("there is no comparison {}", static_cast<int>(op));
}

/// The operand in a type of its own, if it is one number that the integers x might not hold.
Value foreign_number(const Operand& operand, const Value* x) {
  if (x == nullptr || !is_integer(x->dtype()) || ops::StrictTypes::are_on()) return {};
  return std::visit(
      [&]<class T>(const T& held) -> Value {
        if constexpr (std::is_same_v<T, Value>) {
          const bool differs = held.dtype() != x->dtype() && held.dtype() != DType::kBool;
          return held.rank() == 0 && differs ? ops::widened(held) : Value();
        } else if constexpr (std::is_same_v<T, Size>) {
          return {};
        } else {
          const auto number = static_cast<double>(held);
          const bool fits = number == std::floor(number) && number >= lowest(x->dtype()) &&
                            number < highest(x->dtype()) + 1;
          if (fits) return {};
          // To integers all fractions are as good as a half, and not every device has f64.
          if (std::is_same_v<T, double> && !(std::abs(number) >= 0x1p22 && std::isfinite(number)))
            return ops::scalar(DType::kF32, (std::floor(number) + std::ceil(number)) / 2);
          return ops::as_value(operand, kDTypeOf<T>);
        }
      },
      operand.held);
}

/// No integer of x's type lies between the number and the nearest of them toward zero. That one can
/// therefore stand for it, except against itself.
template <class Relate>
Value related_exactly(const Value& x, const Value& number, Relate relate) {
  const Value nearest = cast(number, x.dtype(), Rounding::kDefault, true);
  return ops::named_like(
      where(logical_or(equal(ops::bare(x), nearest), isnan(number)),
            relate(cast(nearest, number.dtype()), number), relate(ops::bare(x), nearest)),
      x);
}

Value compared(std::string_view name, const Operand& a, const Operand& b, Comparison op) {
  const auto forward = [&](const Value& x, const Value& y) { return related(x, y, op); };
  const auto backward = [&](const Value& x, const Value& y) { return related(y, x, op); };
  return ops::written(name, {a, b}, [&] {
    if (const Value number = foreign_number(b, a.value()))
      return related_exactly(*a.value(), number, forward);
    if (const Value number = foreign_number(a, b.value()))
      return related_exactly(*b.value(), number, backward);
    return ops::on_meeting(ops::of_one_type({a, b}, kAnything),
                           [&](const Values& v) { return forward(v[0], v[1]); });
  });
}

Value truth(const Operand& x) {
  const Value value = ops::as_value(x, ops::shared_dtype({x}));
  return named_after(cast(value, DType::kBool), value, form::kCast);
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
  if (a.dtype() == DType::kBool) return cast(not_equal(a, b), DType::kF32);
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
  return ops::formula("isclose", kAnything, {a, b}, [&](const Values& v) {
    const Value apart = distance(v[0], v[1]);
    const Value allowed = abs(cast(v[1], apart.dtype())) * rtol + atol;
    return logical_or(equal(v[0], v[1]), logical_and(less_equal(apart, allowed), isfinite(apart)));
  });
}

Value allclose(const Operand& a, const Operand& b, double rtol, double atol) {
  return ops::written("allclose", {a, b}, [&] { return all(isclose(a, b, rtol, atol)); });
}

Value array_equal(const Value& a, const Value& b) {
  return ops::written("array_equal", {a, b}, [&] {
    if (a.rank() != b.rank()) return full(Dims(), false);
    Value first = ops::bare(a);
    Value second = ops::arranged(b, a.type().axes);
    Size fits = 1;
    for (const std::int64_t axis : ops::all_axes(a.rank())) {
      fits = min(fits, is_equal(first.size(axis), second.size(axis)));
      const Size both = min(first.size(axis), second.size(axis));
      first = ops::narrow(first, axis, 0, both);
      second = ops::narrow(second, axis, 0, both);
    }
    return logical_and(all(equal(first, second)), fits);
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
