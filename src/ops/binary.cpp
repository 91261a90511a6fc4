#include <algorithm>
#include <numbers>
#include <tuple>

#include "ops/operands.hpp"

namespace spool {
namespace {

using enum ops::Takes;
using ops::composite;
using ops::elementwise;
using ops::formula;
using ops::real_function;
using ops::scalar_operator;

/// Of a maximum or minimum. A tie shares the gradient equally.
Values grad_of_choice(const Backward& b) {
  const Value share = where(equal(b.input(0), b.input(1)), b.dy() * 0.5, b.dy());
  return {where(equal(b.output(), b.input(0)), share, 0),
          where(equal(b.output(), b.input(1)), share, 0)};
}

/// Of one side of a clip. At the bound itself all of it goes to x, as in PyTorch's `clamp`. It
/// reads no result, which would be one more tensor to fetch.
template <bool kIsLower>
Values grad_of_bound(const Backward& b) {
  const Value kept = less_equal(b.input(kIsLower ? 1 : 0), b.input(kIsLower ? 0 : 1));
  return {where(kept, b.dy(), 0), where(kept, 0, b.dy())};
}

Values grad_of_pow(const Backward& b) {
  const Value& base = b.input(0);
  const Value& exponent = b.input(1);
  // Both formulas give 0 * inf where the result does not depend on the operand at all.
  return {where(equal(exponent, 0), 0, b.dy() * exponent * pow(base, exponent - 1)),
          where(equal(base, 0), 0, b.dy() * b.output() * log(base))};
}

// clang-format off
const Op kAdd = scalar_operator<ScalarOp::kAdd>([](const Backward& b) {
  return Values{b.dy(), b.dy()}; });
const Op kSub = scalar_operator<ScalarOp::kSub>([](const Backward& b) {
  return Values{b.dy(), -b.dy()}; });
const Op kMul = scalar_operator<ScalarOp::kMul>([](const Backward& b) {
  return Values{b.dy() * b.input(1), b.dy() * b.input(0)}; });
const Op kDiv = scalar_operator<ScalarOp::kDiv>([](const Backward& b) {
  return Values{b.dy() / b.input(1), -(b.dy() / b.input(1) * b.output())}; });
const Op kRem = scalar_operator<ScalarOp::kRem>([](const Backward& b) {
  return Values{b.dy(), b.dy() * round((b.output() - b.input(0)) / b.input(1))}; });
const Op kCopySign = scalar_operator<ScalarOp::kCopySign>([](const Backward& b) {
  return Values{b.dy() * sign(b.input(0)) * sign(b.output()), Value()}; });
// clang-format on
const Op kPow = scalar_operator<ScalarOp::kPow>(grad_of_pow);
const Op kMax = scalar_operator<ScalarOp::kMax>(grad_of_choice);
const Op kMin = scalar_operator<ScalarOp::kMin>(grad_of_choice);
const Op kAtLeast = scalar_operator<ScalarOp::kMax>(grad_of_bound<true>);
const Op kAtMost = scalar_operator<ScalarOp::kMin>(grad_of_bound<false>);
const Op kAnd = scalar_operator<ScalarOp::kAnd>();
const Op kOr = scalar_operator<ScalarOp::kOr>();
const Op kXor = scalar_operator<ScalarOp::kXor>();
const Op kShiftLeft = scalar_operator<ScalarOp::kShiftLeft>();
const Op kShiftRight = scalar_operator<ScalarOp::kShiftRight>();
const Op kGcd = scalar_operator<ScalarOp::kGcd>();

Value atan2_of(const Value& y, const Value& x) {
  const Value rise = abs(y);
  const Value run = abs(x);
  // Two zeros lie on the axis, and two infinities on the diagonal.
  const Value acute = atan(where(equal(rise, run), sign(rise), rise / run));
  return copysign(where(signbit(x), std::numbers::pi - acute, acute), y);
}

Values grad_of_atan2(const Backward& b) {
  const Value radius = hypot(b.input(0), b.input(1));
  const auto share = [&](const Value& side) {
    return where(equal(radius, 0), 0, b.dy() * (side / radius / radius));
  };
  return {share(b.input(1)), -share(b.input(0))};
}

Value hypot_of(const Value& a, const Value& b) {
  // A power of two takes what is extreme to where it can be squared, and changes no digit.
  const bool is_double = a.dtype() == DType::kF64;
  const double extreme = is_double ? 0x1p400 : 0x1p50;
  const double factor = is_double ? 0x1p720 : 0x1p90;
  const Value size = abs(a) + abs(b);
  const Value scale = where(greater(size, extreme), 1 / factor,
                            where(less(size, 1 / extreme), factor, ops::scalar(a.dtype(), 1)));
  const Value length = sqrt(square(a * scale) + square(b * scale)) / scale;
  return where(logical_or(isinf(a), isinf(b)), ops::kInfinite, length);
}

Values grad_of_hypot(const Backward& b) {
  const auto share = [&](const Value& side) {
    return where(equal(b.output(), 0), 0, b.dy() * (side / b.output()));
  };
  return {share(b.input(0)), share(b.input(1))};
}

/// The exponential would magnify what the difference loses in rounding, so that is put back.
Value exp_diff_of(const Value& a, const Value& b) {
  const Value difference = a - b;
  const Value taken = a - difference;
  const Value lost = (a - (difference + taken)) + (taken - b);
  const Value power = exp(difference);
  const Value correction = power * lost;
  return where(isfinite(correction), power + correction, power);
}

Values grad_of_exp_diff(const Backward& b) {
  const Value share = b.dy() * b.output();
  return {share, -share};
}

/// Here and in the gradient, equal operands are set apart because they may be infinite.
Value logaddexp_of(const Value& a, const Value& b) {
  const Value larger = maximum(a, b);
  return larger + log1p(where(equal(a, b), 1, exp_diff_of(minimum(a, b), larger)));
}

Values grad_of_logaddexp(const Backward& b) {
  const Value lead = where(equal(b.input(0), b.input(1)), 0, b.input(0) - b.input(1));
  return {b.dy() * sigmoid(lead), b.dy() * sigmoid(-lead)};
}

Value leaky_of(const Value& x, const Value& slope) { return where(less(x, 0), x * slope, x); }

/// At 0 it is that of the left side, as in PyTorch.
Values grad_of_leaky(const Backward& b) {
  const Value passes = greater(b.input(0), 0);
  return {where(passes, b.dy(), b.dy() * b.input(1)), where(passes, 0, b.dy() * b.input(0))};
}

const Op kAtan2 = composite<atan2_of, grad_of_atan2>("atan2");
const Op kHypot = composite<hypot_of, grad_of_hypot>("hypot");
const Op kExpDiff = composite<exp_diff_of, grad_of_exp_diff>("exp_diff");
const Op kLogAddExp = composite<logaddexp_of, grad_of_logaddexp>("logaddexp");
const Op kLeaky = composite<leaky_of, grad_of_leaky>("leaky_relu");

/// Whether a division by b that leaves `rest` has rounded up, on its way toward zero.
Value has_rounded_up(const Value& rest, const Value& b) {
  return where(less(b, 0), greater(rest, 0), less(rest, 0));
}

/// The exact quotient as a whole number: its floor, or the one toward zero.
Value whole_quotient(const Value& a, const Value& b, bool floors) {
  const Value rest = fmod(a, b);
  const Value quotient = stop_gradient(make(kDiv, {a, b}));
  const bool is_real = is_float(a.dtype());
  Value whole = is_real ? round((a - rest) / b) : quotient;
  if (floors) whole = whole - cast(has_rounded_up(rest, b), a.dtype());
  if (!is_real) return whole;
  return where(floors ? equal(b, 0) : isinf(quotient), quotient, copysign(whole, quotient));
}

/// The commonest powers are multiplied out, which is many times quicker.
Value power_in_one_type(const Operand& a, const Operand& b, DType dtype) {
  const auto is = [&](std::int64_t count) {
    const auto* whole = std::get_if<std::int64_t>(&b.held);
    const auto* real = std::get_if<double>(&b.held);
    return whole != nullptr ? *whole == count
                            : real != nullptr && *real == static_cast<double>(count);
  };
  if (!is(2) && !is(3) && !(is(-1) && is_float(dtype)))
    return elementwise("pow", kNumbers, {a, b}, kPow);
  return formula("pow", kNumbers, {a, b}, [&](const Values& v) {
    if (is(-1)) return reciprocal(v[0]);
    return is(2) ? square(v[0]) : square(v[0]) * v[0];
  });
}

/// A number takes the other operand's type, unless it is a float beside integers.
DType type_in_pow(const Operand& operand, const Operand& other) {
  if (const Value* value = operand.value()) return value->dtype();
  const DType shared = ops::shared_dtype({operand, other});
  return std::holds_alternative<double>(operand.held) && !is_float(shared) ? DType::kF32 : shared;
}

/// The type in which two meet in `pow`: the float, or the wider, or else the signed one. Two kinds
/// of narrow float meet in f32.
DType promoted(DType a, DType b) {
  if (a != b && is_float(a) && is_float(b) && byte_size(a) < 4 && byte_size(b) < 4)
    return DType::kF32;
  return std::ranges::max(a, b, {}, [](DType dtype) {
    return std::tuple(is_float(dtype), dtype != DType::kBool, info(dtype).bits,
                      info(dtype).kind == DTypeKind::kSigned);
  });
}

/// x's axis that `prelu` lines w up with.
std::int64_t channel_axis(const Value& x, const Value& w, const AxisRef& axis) {
  const std::string& name = w.type().axes[0].name;
  if (name.empty()) return ops::position(x, axis);
  if (ops::find_axis(x.type().axes, name)) return ops::position(x, name);
  const std::int64_t at = ops::position(x, axis);
  return ops::names_of(x)[static_cast<std::size_t>(at)].empty() ? at : ops::position(x, name);
}

}  // namespace

Value add(const Operand& a, const Operand& b) { return elementwise("add", kNumbers, {a, b}, kAdd); }
Value sub(const Operand& a, const Operand& b) { return elementwise("sub", kNumbers, {a, b}, kSub); }
Value mul(const Operand& a, const Operand& b) { return elementwise("mul", kNumbers, {a, b}, kMul); }
Value div(const Operand& a, const Operand& b) { return real_function(kDiv, {a, b}); }
Value copysign(const Operand& a, const Operand& b) { return real_function(kCopySign, {a, b}); }
Value atan2(const Operand& y, const Operand& x) { return real_function(kAtan2, {y, x}); }
Value hypot(const Operand& a, const Operand& b) { return real_function(kHypot, {a, b}); }
Value exp_diff(const Operand& a, const Operand& b) { return real_function(kExpDiff, {a, b}); }
Value logaddexp(const Operand& a, const Operand& b) { return real_function(kLogAddExp, {a, b}); }
Value leaky_relu(const Value& x, const Operand& slope) { return real_function(kLeaky, {x, slope}); }

// clang-format off
Value fmod(const Operand& a, const Operand& b) {
  return elementwise("fmod", kNumbers, {a, b}, kRem); }
Value maximum(const Operand& a, const Operand& b) {
  return elementwise("maximum", kNumbers, {a, b}, kMax); }
Value minimum(const Operand& a, const Operand& b) {
  return elementwise("minimum", kNumbers, {a, b}, kMin); }
Value gcd(const Operand& a, const Operand& b) {
  return elementwise("gcd", kIntegers, {a, b}, kGcd); }
Value bitwise_and(const Operand& a, const Operand& b) {
  return elementwise("bitwise_and", kBits, {a, b}, kAnd); }
Value bitwise_or(const Operand& a, const Operand& b) {
  return elementwise("bitwise_or", kBits, {a, b}, kOr); }
Value bitwise_xor(const Operand& a, const Operand& b) {
  return elementwise("bitwise_xor", kBits, {a, b}, kXor); }
Value left_shift(const Operand& a, const Operand& n) {
  return elementwise("left_shift", kIntegers, {a, n}, kShiftLeft); }
Value right_shift(const Operand& a, const Operand& n) {
  return elementwise("right_shift", kIntegers, {a, n}, kShiftRight); }
Value ops::div_truncating(const Operand& a, const Operand& b) {
  return elementwise("div", kNumbers, {a, b}, kDiv); }
Value ops::at_least(const Value& x, const Operand& low) {
  return elementwise("clip", kNumbers, {x, low}, kAtLeast); }
Value ops::at_most(const Value& x, const Operand& high) {
  return elementwise("clip", kNumbers, {x, high}, kAtMost); }
// clang-format on

Value clip(const Value& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  const Value raised = low ? ops::at_least(x, *low) : x;
  return high ? ops::at_most(raised, *high) : raised;
}

Value floor_divide(const Operand& a, const Operand& b) {
  return formula("floor_divide", kNumbers, {a, b},
                 [](const Values& v) { return whole_quotient(v[0], v[1], true); });
}

Value trunc_divide(const Operand& a, const Operand& b) {
  return formula("trunc_divide", kNumbers, {a, b},
                 [](const Values& v) { return whole_quotient(v[0], v[1], false); });
}

Value remainder(const Operand& a, const Operand& b) {
  return formula("remainder", kNumbers, {a, b}, [](const Values& v) {
    const Value rest = fmod(v[0], v[1]);
    return where(has_rounded_up(rest, v[1]), rest + v[1], rest);
  });
}

Value pow(const Operand& a, const Operand& b) {
  return ops::written("pow", {a, b}, [&] {
    const DType first = type_in_pow(a, b);
    const DType second = type_in_pow(b, a);
    if (first == second) return power_in_one_type(a, b, first);
    // A narrow float might not hold an integer exponent.
    const DType dtype = promoted(first, second);
    const DType wide = is_float(dtype) && byte_size(dtype) < 4 ? DType::kF32 : dtype;
    const Value power =
        pow(cast(ops::as_value(a, first), wide), cast(ops::as_value(b, second), wide));
    return ops::cast_overflowing(power, dtype);
  });
}

Value prelu(const Value& x, const Value& w, const AxisRef& axis) {
  return ops::written("prelu", {x, w}, [&] {
    if (w.rank() > 1) fail("the weights must be a vector, not {}", w.type());
    Sizes sizes;
    if (w.type().count() != 1) {
      const std::int64_t at = channel_axis(x, w, axis);
      ops::expect_equal(x, at, w, 0);
      sizes.assign(x.rank() - static_cast<std::size_t>(at), 1);
      sizes[0] = w.size(0);
    }
    const Value y = formula("prelu", kReals, {ops::bare(x), reshape(ops::bare(w), sizes)},
                            [](const Values& v) { return make(kLeaky, v); });
    return ops::named_like(y, x);
  });
}

Value add_n(const Values& operands) {
  const ops::Operands all(operands.begin(), operands.end());
  return ops::written("add_n", all, [&] {
    if (all.empty()) fail("it needs at least one tensor");
    return formula("add_n", kNumbers, all, [&](const Values& v) {
      Value total = v[0];
      for (std::size_t i = 1; i < v.size(); ++i) {
        if (v[i].rank() != total.rank() || surely_differ(v[i].type().count(), total.type().count()))
          fail("{} and {} differ in shape", ops::mention(operands[0]), ops::mention(operands[i]));
        total = total + v[i];
      }
      return total;
    });
  });
}

}  // namespace spool
