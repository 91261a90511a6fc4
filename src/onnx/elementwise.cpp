#include "ops/elementwise.hpp"

#include <numbers>

#include "onnx/operator.hpp"

namespace spool::onnx {
namespace {

template <auto kFunction>
Replacement unary(Call& c) {
  return kFunction(c[0]);
}

template <auto kFunction>
Replacement binary(Call& c) {
  return kFunction(c[0], c[1]);
}

template <auto kFunction>
Replacement variadic(Call& c) {
  Value result = c[0];
  for (const Value& next : std::span(c.inputs()).subspan(1)) result = kFunction(result, next);
  return result;
}

Replacement convert_pow(Call& c) {
  const bool is_exact = is_float(c[0].dtype()) || !is_float(c[1].dtype());
  const DType dtype = is_exact ? c[0].dtype() : DType::kF64;
  return cast(pow(cast(c[0], dtype), cast(c[1], dtype)), c[0].dtype());
}

Replacement convert_mod(Call& c) {
  if (is_float(c[0].dtype())) fail("the remainder of floats is not supported");
  const Value rest = c[0] - ops::div_truncating(c[0], c[1]) * c[1];
  if (c.integer("fmod", 0) != 0) return rest;
  // It takes the divisor's sign.
  const Value raised = where(less(rest, 0), rest + c[1], rest);
  return where(less(c[1], 0), where(greater(rest, 0), rest + c[1], rest), raised);
}

Replacement convert_clip(Call& c) {
  Value x = c[0];
  if (const std::optional<float> low = c.find<float>("min")) x = ops::at_least(x, *low);
  if (const std::optional<float> high = c.find<float>("max")) x = ops::at_most(x, *high);
  if (c.has_input(1)) x = ops::at_least(x, c[1]);
  return c.has_input(2) ? ops::at_most(x, c[2]) : x;
}

Replacement convert_gelu(Call& c) {
  const std::string form = c.find<std::string>("approximate").value_or("none");
  const Value& x = c[0];
  if (form == "none") return gelu(x);
  if (form != "tanh") fail("there is no approximation {}", quote(form));
  const Value inner = (x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (tanh(inner) + 1);
}

Replacement convert_cast(Call& c) {
  c.ignore("saturate");  // These two are for the 8-bit floats.
  c.ignore("round_mode");
  return cast(c[0], supported(dtype_from_onnx(c.get<std::int64_t>("to"))));
}

Replacement convert_dropout(Call& c) {
  c.ignore("ratio");
  c.ignore("seed");
  if (c.has_input(2) && c.number(2) != 0 && (!c.has_input(1) || c.number(1) != 0)) {
    fail("dropout in training mode is not supported");
  }
  return Values{c[0], full(Type{DType::kBool, c[0].type().axes}, 1)};
}

constexpr Operator kOperators[] = {
    {"Abs", unary<abs>},
    {"Add", binary<add>},
    {"And", binary<logical_and>},
    {"Cast", convert_cast},
    {"Clip", convert_clip},
    {"Div", binary<ops::div_truncating>},
    {"Dropout", convert_dropout},
    {"Equal", binary<equal>},
    {"Erf", unary<erf>},
    {"Exp", unary<exp>},
    {"Floor", unary<floor>},
    {"Gelu", convert_gelu},
    {"Greater", binary<greater>},
    {"GreaterOrEqual", binary<greater_equal>},
    {"HardSigmoid",
     [](Call& c) -> Replacement {
       return clip(c[0] * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
     }},
    {"HardSwish", [](Call& c) -> Replacement { return c[0] * clip(c[0] * (1.0 / 6) + 0.5, 0, 1); }},
    {"Identity", [](Call& c) -> Replacement { return c[0]; }},
    {"LeakyRelu",
     [](Call& c) -> Replacement {
       return where(greater(c[0], 0), c[0], c[0] * c.real("alpha", 0.01F));
     }},
    {"Less", binary<less>},
    {"LessOrEqual", binary<less_equal>},
    {"Log", unary<log>},
    {"Max", variadic<maximum>},
    {"Min", variadic<minimum>},
    {"Mod", convert_mod},
    {"Mul", binary<mul>},
    {"Neg", unary<neg>},
    {"Not", unary<logical_not>},
    {"Or", binary<logical_or>},
    {"Pow", convert_pow},
    {"Reciprocal", [](Call& c) -> Replacement { return 1 / c[0]; }},
    {"Relu", unary<relu>},
    {"Sigmoid", unary<sigmoid>},
    {"Sqrt", unary<sqrt>},
    {"Sub", binary<sub>},
    {"Sum", variadic<add>},
    {"Tanh", unary<tanh>},
    {"Where", [](Call& c) -> Replacement { return where(c[0], c[1], c[2]); }},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace spool::onnx
