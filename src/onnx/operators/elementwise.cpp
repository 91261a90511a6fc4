#include <algorithm>
#include <limits>

#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"

namespace spool::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `b` with axes of size 1 after its own, so that it lines up with `a` from `axis` on.
Value aligned(const Value& a, const Value& b, std::int64_t axis) {
  Sizes sizes = b.sizes();
  while (resolve_axis(axis, a.rank()) + sizes.size() < a.rank()) sizes.emplace_back(1);
  return reshape(b, sizes);
}

template <auto kFunction>
Replacement unary(Call& c) {
  return kFunction(c[0]);
}

template <auto kFunction>
Replacement binary(Call& c) {
  if (c.opset >= 7) return kFunction(c[0], c[1]);
  c.ignore("broadcast");
  const auto axis = c.find<std::int64_t>("axis");
  return kFunction(c[0], axis ? aligned(c[0], c[1], *axis) : c[1]);
}

template <auto kFunction>
Replacement variadic(Call& c) {
  Value result = c[0];
  for (const Value& next : std::span(c.inputs()).subspan(1)) result = kFunction(result, next);
  return result;
}

/// A formula of several steps, which a narrow float is rounded after only once.
template <Value (*kFormula)(Call&, const Value&)>
Replacement formula(Call& c) {
  const Value x = is_float(c[0].dtype()) ? ops::widened(c[0]) : cast(c[0], DType::kF64);
  return cast(kFormula(c, x), c[0].dtype());
}

Value celu(Call& c, const Value& x) {
  const double alpha = c.real("alpha", 1);
  return where(greater(x, 0), x, expm1(x / alpha) * alpha);
}

Value elu(Call& c, const Value& x) { return where(less(x, 0), expm1(x) * c.real("alpha", 1), x); }

Value selu(Call& c, const Value& x) {
  return where(greater(x, 0), x, expm1(x) * c.real("alpha", 1.6732632F)) *
         c.real("gamma", 1.050701F);
}

Value any_gelu(Call& c, const Value& x) {
  return c.choice("approximate", {"none", "tanh"}) == "none" ? gelu(x) : gelu_tanh(x);
}

Value hard_sigmoid(Call& c, const Value& x) {
  return clip(x * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
}

Value shrink(Call& c, const Value& x) {
  const double bias = c.real("bias", 0);
  const double bound = c.real("lambd", 0.5F);
  return where(less(x, -bound), x + bias, where(greater(x, bound), x - bias, 0));
}

Value any_erf(Call& /*c*/, const Value& x) { return erf(x); }
Value hard_swish(Call& /*c*/, const Value& x) { return x * clip(x * (1.0 / 6) + 0.5, 0, 1); }
Value mish(Call& /*c*/, const Value& x) { return x * tanh(softplus(x)); }
Value softsign(Call& /*c*/, const Value& x) { return x / (abs(x) + 1); }
Value swish(Call& c, const Value& x) { return x * sigmoid(x * c.real("alpha", 1)); }

Value power(const Value& base, const Value& exponent) {
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  const bool is_exact = is_float(base.dtype()) || !is_float(exponent.dtype());
  const Value wide = is_exact ? ops::widened(base) : cast(base, DType::kF64);
  return cast(pow(wide, cast(exponent, wide.dtype())), base.dtype());
}

Replacement convert_bitcast(Call& c) {
  const DType to = c.dtype("to");
  if (info(to).bits != info(c[0].dtype()).bits)
    fail("the bits of {} cannot be read as {}", c[0].dtype(), to);
  return bitcast(c[0], to);
}

Replacement convert_clip(Call& c) {
  Value x = c[0];
  if (const std::optional<float> low = c.find<float>("min")) x = ops::at_least(x, *low);
  if (const std::optional<float> high = c.find<float>("max")) x = ops::at_most(x, *high);
  if (c.has_input(1)) x = ops::at_least(x, c[1]);
  return c.has_input(2) ? ops::at_most(x, c[2]) : x;
}

Replacement convert_prelu(Call& c) {
  const bool is_per_channel = c.opset < 7 && c[1].rank() == 1 && c[0].rank() > 1;
  return where(less(c[0], 0), c[0] * (is_per_channel ? aligned(c[0], c[1], 1) : c[1]), c[0]);
}

Replacement convert_is_inf(Call& c) {
  const Value x = ops::widened(c[0]);
  const auto finds = [&](std::string_view side, double infinity) {
    return c.flag(side, true) ? equal(x, infinity) : less(x, x);
  };
  return logical_or(finds("detect_negative", -kInfinity), finds("detect_positive", kInfinity));
}

Replacement convert_mean(Call& c) {
  Value total = ops::widened(c[0]);
  for (const Value& next : std::span(c.inputs()).subspan(1)) total = total + ops::widened(next);
  return cast(total / c.input_count(), c[0].dtype());
}

/// To f8e8m0, which is the exponent of an f32.
Value to_power_of_two(const Value& x, const std::string& rounding, bool saturates) {
  constexpr std::int64_t kUnit = 1 << 23;
  const std::int64_t bias = rounding == "up" ? kUnit - 1 : (rounding == "nearest" ? kUnit / 2 : 0);
  const Value bits = bitcast(abs(cast(x, DType::kF32)), DType::kU32);
  const Value exponent = minimum(right_shift(bits + bias, 23), saturates ? 254 : 255);
  return bitcast(cast(where(isnan(x), 255, exponent), DType::kU8), DType::kF8E8M0);
}

/// x as a constant, if it is only those sizes of a shape that are numbers. A factor that a model
/// works out from them, such as attention's, then folds.
Value as_known(const Call& c, const Value& x) {
  if (x.dtype() != DType::kI64 || x.node().is_constant) return x;
  const std::optional<Sizes> sizes = c.scope().context.known.find(x);
  if (!sizes || !std::ranges::all_of(*sizes, &Size::is_constant)) return x;
  Ints numbers;
  for (const Size& size : *sizes) numbers.push_back(size.value());
  return reshape(constant_list(numbers), x.sizes());
}

Value cast_as_asked(Call& c, DType to) {
  const bool saturates = c.flag("saturate", true);
  const std::string rounding = c.choice("round_mode", {"up", "down", "nearest"});
  if (to == c[0].dtype()) return c[0];
  if (to == DType::kF8E8M0) return to_power_of_two(c[0], rounding, saturates);
  const bool is_f8 = is_float(to) && info(to).bits == 8;
  const Value x = is_float(to) ? as_known(c, c[0]) : c[0];
  return is_f8 && saturates ? ops::cast_saturating(x, to) : ops::cast_overflowing(x, to);
}

constexpr Operator kElementwiseOperators[] = {
    {"Abs", unary<abs>},
    {"Acos", unary<acos>},
    {"Acosh", unary<acosh>},
    {"Add", binary<add>},
    {"And", binary<logical_and>},
    {"Asin", unary<asin>},
    {"Asinh", unary<asinh>},
    {"Atan", unary<atan>},
    {"Atanh", unary<atanh>},
    {"BitCast", convert_bitcast},
    {"BitShift",
     [](Call& c) -> Replacement {
       const bool is_left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
       return is_left ? left_shift(c[0], c[1]) : right_shift(c[0], c[1]);
     }},
    {"BitwiseAnd", binary<bitwise_and>},
    {"BitwiseNot", unary<bitwise_not>},
    {"BitwiseOr", binary<bitwise_or>},
    {"BitwiseXor", binary<bitwise_xor>},
    {"Cast", [](Call& c) -> Replacement { return cast_as_asked(c, c.dtype("to")); }},
    {"CastLike", [](Call& c) -> Replacement { return cast_as_asked(c, c[1].dtype()); }},
    {"Ceil", unary<ceil>},
    {"Celu", formula<celu>},
    {"Clip", convert_clip},
    {"Cos", unary<cos>},
    {"Cosh", unary<cosh>},
    {"Div", binary<ops::div_truncating>},
    {"Elu", formula<elu>},
    {"Equal", binary<equal>},
    {"Erf", formula<any_erf>},
    {"Exp", unary<exp>},
    {"Floor", unary<floor>},
    {"Gelu", formula<any_gelu>},
    {"Greater", binary<greater>},
    {"GreaterOrEqual", binary<greater_equal>},
    {"HardSigmoid", formula<hard_sigmoid>},
    {"HardSwish", formula<hard_swish>},
    {"IsInf", convert_is_inf},
    {"IsNaN", unary<isnan>},
    {"LeakyRelu", [](Call& c) -> Replacement { return leaky_relu(c[0], c.real("alpha", 0.01F)); }},
    {"Less", binary<less>},
    {"LessOrEqual", binary<less_equal>},
    {"Log", unary<log>},
    {"Max", variadic<maximum>},
    {"Mean", convert_mean},
    {"Min", variadic<minimum>},
    {"Mish", formula<mish>},
    {"Mod",
     [](Call& c) -> Replacement {
       return c.flag("fmod") ? fmod(c[0], c[1]) : remainder(c[0], c[1]);
     }},
    {"Mul", binary<mul>},
    {"Neg", unary<neg>},
    {"Not", unary<logical_not>},
    {"Or", binary<logical_or>},
    {"PRelu", convert_prelu},
    {"Pow", binary<power>},
    {"Reciprocal", [](Call& c) -> Replacement { return 1 / c[0]; }},
    {"Relu", unary<relu>},
    {"Round", [](Call& c) -> Replacement { return round(c[0]); }},
    {"Selu", formula<selu>},
    {"Shrink", formula<shrink>},
    {"Sigmoid", unary<sigmoid>},
    {"Sign", unary<ops::sign_or_nan>},
    {"Sin", unary<sin>},
    {"Sinh", unary<sinh>},
    {"Softplus", unary<softplus>},
    {"Softsign", formula<softsign>},
    {"Sqrt", unary<sqrt>},
    {"Sub", binary<sub>},
    {"Sum", variadic<add>},
    {"Swish", formula<swish>},
    {"Tan", unary<tan>},
    {"Tanh", unary<tanh>},
    {"ThresholdedRelu",
     [](Call& c) -> Replacement { return where(greater(c[0], c.real("alpha", 1)), c[0], 0); }},
    {"Where", [](Call& c) -> Replacement { return where(c[0], c[1], c[2]); }},
    {"Xor", binary<bitwise_xor>},
};

}  // namespace

const Family kElementwiseFamily{"Element by element", kElementwiseOperators};

}  // namespace spool::onnx
