#include "ops/elementwise.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace spool {
namespace {

using Grad = Values (*)(const Backward&);

template <ScalarOp kOp>
Types infer_scalar(const Infer& op) {
  std::vector<DType> dtypes;
  for (const Type& input : op.inputs) dtypes.push_back(input.dtype);
  const DType dtype =
      kOp == ScalarOp::kCast ? *find_dtype(op.attributes.text("to")) : result_dtype(kOp, dtypes);
  return {{dtype, op.broadcast(0, op.inputs.size())}};
}

Value remake_transposed(const Node& node, const Values& inputs, const Ints& /*order*/) {
  return remake(node, inputs);
}

/// `grad` gives gradients of the result's sizes; autodiff sums each down to its input's.
template <ScalarOp kOp>
Op define(Grad grad = nullptr) {
  return {.name = info(kOp).name,
          .infer = infer_scalar<kOp>,
          .scalar = kOp,
          .grad = grad,
          .transposed = remake_transposed};
}

/// Of a maximum or minimum. A tie shares the gradient equally.
Values grad_of_choice(const Backward& b) {
  const Value share = where(equal(b.input(0), b.input(1)), b.dy() * 0.5, b.dy());
  return {where(equal(b.output(), b.input(0)), share, 0),
          where(equal(b.output(), b.input(1)), share, 0)};
}

/// Of one side of a clip. At the bound itself all of it goes to x, as in PyTorch's `clamp`.
Values grad_of_bound(const Backward& b) {
  const Value kept = equal(b.output(), b.input(0));
  return {where(kept, b.dy(), 0), where(kept, 0, b.dy())};
}

Values grad_of_pow(const Backward& b) {
  const Value& base = b.input(0);
  const Value& exponent = b.input(1);
  // Both formulas give 0 * inf where the result does not depend on the operand at all.
  return {where(equal(exponent, 0), 0, b.dy() * exponent * pow(base, exponent - 1)),
          where(equal(base, 0), 0, b.dy() * b.output() * log(base))};
}

Values grad_of_gelu(const Backward& b) {
  const Value& x = b.input(0);
  const Value below = (erf(x * (1 / std::numbers::sqrt2)) + 1) * 0.5;
  const Value density = exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return {b.dy() * (below + x * density)};
}

// clang-format off
const Op kCast = define<ScalarOp::kCast>([](const Backward& b) {
  return Values{cast(b.dy(), b.input(0).dtype())}; });
const Op kNeg = define<ScalarOp::kNeg>([](const Backward& b) {
  return Values{-b.dy()}; });
const Op kAbs = define<ScalarOp::kAbs>([](const Backward& b) {
  return Values{where(less(b.input(0), 0), -b.dy(), where(greater(b.input(0), 0), b.dy(), 0))}; });
const Op kRelu = define<ScalarOp::kRelu>([](const Backward& b) {
  return Values{where(less_equal(b.output(), 0), 0, b.dy())}; });
const Op kFloor = define<ScalarOp::kFloor>([](const Backward&) {
  return Values{Value()}; });
const Op kSqrt = define<ScalarOp::kSqrt>([](const Backward& b) {
  return Values{b.dy() / (b.output() * 2)}; });
const Op kRsqrt = define<ScalarOp::kRsqrt>([](const Backward& b) {
  return Values{b.dy() * b.output() / (b.input(0) * -2)}; });
const Op kExp = define<ScalarOp::kExp>([](const Backward& b) {
  return Values{b.dy() * b.output()}; });
const Op kLog = define<ScalarOp::kLog>([](const Backward& b) {
  return Values{b.dy() / b.input(0)}; });
const Op kErf = define<ScalarOp::kErf>([](const Backward& b) {
  return Values{b.dy() * exp(-(b.input(0) * b.input(0))) * (2 * std::numbers::inv_sqrtpi)}; });
const Op kTanh = define<ScalarOp::kTanh>([](const Backward& b) {
  return Values{b.dy() * (1 - b.output() * b.output())}; });
const Op kSigmoid = define<ScalarOp::kSigmoid>([](const Backward& b) {
  return Values{b.dy() * b.output() * (1 - b.output())}; });
const Op kGelu = define<ScalarOp::kGelu>(grad_of_gelu);
const Op kRound = define<ScalarOp::kRound>([](const Backward&) {
  return Values{Value()}; });
const Op kSin = define<ScalarOp::kSin>([](const Backward& b) {
  return Values{b.dy() * ops::cos(b.input(0))}; });
const Op kCos = define<ScalarOp::kCos>([](const Backward& b) {
  return Values{-(b.dy() * ops::sin(b.input(0)))}; });
const Op kAtan = define<ScalarOp::kAtan>([](const Backward& b) {
  return Values{b.dy() / (b.input(0) * b.input(0) + 1)}; });
const Op kExpm1 = define<ScalarOp::kExpm1>([](const Backward& b) {
  return Values{b.dy() * (b.output() + 1)}; });
const Op kLog1p = define<ScalarOp::kLog1p>([](const Backward& b) {
  return Values{b.dy() / (b.input(0) + 1)}; });
const Op kRem = define<ScalarOp::kRem>([](const Backward& b) {
  return Values{b.dy(), b.dy() * ops::round((b.output() - b.input(0)) / b.input(1))}; });
const Op kAdd = define<ScalarOp::kAdd>([](const Backward& b) {
  return Values{b.dy(), b.dy()}; });
const Op kSub = define<ScalarOp::kSub>([](const Backward& b) {
  return Values{b.dy(), -b.dy()}; });
const Op kMul = define<ScalarOp::kMul>([](const Backward& b) {
  return Values{b.dy() * b.input(1), b.dy() * b.input(0)}; });
const Op kDiv = define<ScalarOp::kDiv>([](const Backward& b) {
  return Values{b.dy() / b.input(1), -(b.dy() / b.input(1) * b.output())}; });
const Op kPow = define<ScalarOp::kPow>(grad_of_pow);
const Op kMax = define<ScalarOp::kMax>(grad_of_choice);
const Op kMin = define<ScalarOp::kMin>(grad_of_choice);
const Op kAtLeast = define<ScalarOp::kMax>(grad_of_bound);
const Op kAtMost = define<ScalarOp::kMin>(grad_of_bound);
const Op kSelect = define<ScalarOp::kSelect>([](const Backward& b) {
  return Values{Value(), where(b.input(0), b.dy(), 0), where(b.input(0), 0, b.dy())}; });
const Op kEqual = define<ScalarOp::kEqual>();
const Op kLess = define<ScalarOp::kLess>();
const Op kLessEqual = define<ScalarOp::kLessEqual>();
const Op kNot = define<ScalarOp::kNot>();
const Op kAnd = define<ScalarOp::kAnd>();
const Op kOr = define<ScalarOp::kOr>();
const Op kXor = define<ScalarOp::kXor>();
const Op kShiftLeft = define<ScalarOp::kShiftLeft>();
const Op kShiftRight = define<ScalarOp::kShiftRight>();
// clang-format on

/// A number must keep its value in the type that it takes, unless that is a float.
Value in_type(const Operand& operand, DType dtype) {
  if (const Value* value = std::get_if<Value>(&operand.held)) return *value;
  const std::int64_t* whole = std::get_if<std::int64_t>(&operand.held);
  const double number =
      whole != nullptr ? static_cast<double>(*whole) : std::get<double>(operand.held);
  const Scalar held =
      whole != nullptr ? Scalar::of_integer(dtype, *whole) : Scalar::of(dtype, number);
  if (!is_float(dtype) && held.to_double(dtype) != number) {
    fail("the number {} is not a value of {}, the other operand's type", number, dtype);
  }
  return constant(filled(dtype, {}, held));
}

DType shared_dtype(const Operand& a, const Operand& b) {
  for (const Operand* operand : {&a, &b}) {
    if (const Value* value = std::get_if<Value>(&operand->held)) return value->dtype();
  }
  const bool any_real =
      std::holds_alternative<double>(a.held) || std::holds_alternative<double>(b.held);
  return any_real ? DType::kF32 : DType::kI64;
}

Values operands(const Op& op, const Operand& a, const Operand& b) {
  const DType dtype = shared_dtype(a, b);
  return SourceScope::check(op.name, [&] { return Values{in_type(a, dtype), in_type(b, dtype)}; });
}

Value binary(const Op& op, const Operand& a, const Operand& b) {
  return make(op, operands(op, a, b));
}

Operand as_float(const Operand& operand) {
  if (const Value* value = std::get_if<Value>(&operand.held)) {
    return is_integer(value->dtype()) ? cast(*value, DType::kF32) : *value;
  }
  const std::int64_t* whole = std::get_if<std::int64_t>(&operand.held);
  return whole != nullptr ? Operand(static_cast<double>(*whole)) : operand;
}

Value truth(const Value& x) { return cast(x, DType::kBool); }

/// The expression that returns an index or an argument.
Expression lone_leaf(ScalarOp op, std::size_t which) {
  Expression body;
  body.results = {body.add_leaf(op, DType::kI64, which)};
  return body;
}

}  // namespace

Value add(const Operand& a, const Operand& b) { return binary(kAdd, a, b); }
Value sub(const Operand& a, const Operand& b) { return binary(kSub, a, b); }
Value mul(const Operand& a, const Operand& b) { return binary(kMul, a, b); }
Value div(const Operand& a, const Operand& b) { return binary(kDiv, as_float(a), as_float(b)); }
Value pow(const Operand& a, const Operand& b) { return binary(kPow, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(kMax, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(kMin, a, b); }
Value equal(const Operand& a, const Operand& b) { return binary(kEqual, a, b); }
Value less(const Operand& a, const Operand& b) { return binary(kLess, a, b); }
Value less_equal(const Operand& a, const Operand& b) { return binary(kLessEqual, a, b); }
Value greater(const Operand& a, const Operand& b) { return less(b, a); }
Value greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }
Value logical_and(const Value& a, const Value& b) { return make(kAnd, {truth(a), truth(b)}); }
Value logical_or(const Value& a, const Value& b) { return make(kOr, {truth(a), truth(b)}); }
Value logical_not(const Value& x) { return make(kNot, {truth(x)}); }
Value neg(const Value& x) { return make(kNeg, {x}); }
Value abs(const Value& x) { return make(kAbs, {x}); }
Value floor(const Value& x) { return make(kFloor, {x}); }
Value sqrt(const Value& x) { return make(kSqrt, {x}); }
Value rsqrt(const Value& x) { return make(kRsqrt, {x}); }
Value exp(const Value& x) { return make(kExp, {x}); }
Value log(const Value& x) { return make(kLog, {x}); }
Value erf(const Value& x) { return make(kErf, {x}); }
Value tanh(const Value& x) { return make(kTanh, {x}); }
Value sigmoid(const Value& x) { return make(kSigmoid, {x}); }
Value relu(const Value& x) { return make(kRelu, {x}); }
Value gelu(const Value& x) { return make(kGelu, {x}); }

Value where(const Value& condition, const Operand& a, const Operand& b) {
  const Values choices = operands(kSelect, a, b);
  return make(kSelect, {condition, choices[0], choices[1]});
}

Value clip(const Value& x, const Operand& low, const Operand& high) {
  return ops::at_most(ops::at_least(x, low), high);
}

Value cast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : make(kCast, {x}, {{"to", std::string(to_string(dtype))}});
}

Value full(const Type& type, double value) {
  return broadcast_to(ops::scalar(type.dtype, value), type.sizes());
}

Value iota(const Type& type, std::int64_t axis) {
  const std::size_t along =
      SourceScope::check("iota", [&] { return resolve_axis(axis, type.rank()); });
  return cast(ops::map(lone_leaf(ScalarOp::kIndex, along), {}, type.sizes()), type.dtype);
}

Value to_value(const Size& size, DType dtype) {
  if (size.is_constant())
    return constant(filled(dtype, {}, Scalar::of_integer(dtype, size.value())));
  return cast(ops::map(lone_leaf(ScalarOp::kArgument, 0), {}, {}, {size}), dtype);
}

namespace ops {

const Op kMap{.name = "map", .primitive = &primitives::kMap};

Value map(Expression body, Values inputs, const Sizes& domain, const Sizes& arguments) {
  Sizes all = domain;
  all.insert(all.end(), arguments.begin(), arguments.end());
  return make(kMap, std::move(inputs), {{"body", std::move(body)}, {"rank", std::ssize(domain)}},
              all);
}

Value scalar(DType dtype, double value) {
  return constant(filled(dtype, {}, Scalar::of(dtype, value)));
}

Value at_least(const Value& x, const Operand& low) { return binary(kAtLeast, x, low); }

Value at_most(const Value& x, const Operand& high) { return binary(kAtMost, x, high); }

Value div_truncating(const Operand& a, const Operand& b) { return binary(kDiv, a, b); }

Value rem(const Operand& a, const Operand& b) { return binary(kRem, a, b); }
Value round(const Value& x) { return make(kRound, {x}); }
Value ceil(const Value& x) { return -floor(-x); }
Value sin(const Value& x) { return make(kSin, {x}); }
Value cos(const Value& x) { return make(kCos, {x}); }
Value atan(const Value& x) { return make(kAtan, {x}); }
Value expm1(const Value& x) { return make(kExpm1, {x}); }
Value log1p(const Value& x) { return make(kLog1p, {x}); }
Value is_nan(const Value& x) { return logical_not(equal(x, x)); }
Value bit_and(const Operand& a, const Operand& b) { return binary(kAnd, a, b); }
Value bit_or(const Operand& a, const Operand& b) { return binary(kOr, a, b); }
Value bit_xor(const Operand& a, const Operand& b) { return binary(kXor, a, b); }
Value bit_not(const Value& x) { return make(kNot, {x}); }
Value shift_left(const Operand& a, const Operand& count) { return binary(kShiftLeft, a, count); }
Value shift_right(const Operand& a, const Operand& count) { return binary(kShiftRight, a, count); }

Value cast_saturating(const Value& x, DType dtype) {
  Value wide = widened(x);
  if (is_float(dtype) && !is_float(x.dtype())) wide = cast(x, DType::kF64);
  // An infinity is cast to an integer type's end, which a float may not hold exactly.
  if (is_float(wide.dtype()) && info(dtype).bits > 16 && is_integer(dtype)) {
    const double infinity = std::numeric_limits<double>::infinity();
    return cast(where(greater_equal(wide, highest(dtype)), infinity, at_least(wide, lowest(dtype))),
                dtype);
  }
  if (lowest(wide.dtype()) < lowest(dtype) || is_float(wide.dtype()))
    wide = at_least(wide, lowest(dtype));
  if (highest(wide.dtype()) > highest(dtype) || is_float(wide.dtype()))
    wide = at_most(wide, highest(dtype));
  return cast(wide, dtype);
}

Value widened(const Value& x) {
  return is_float(x.dtype()) && byte_size(x.dtype()) < 4 ? cast(x, DType::kF32) : x;
}

Value arange(const Size& count, DType dtype) { return iota(Type::with_sizes(dtype, {count}), 0); }

std::optional<Size> size_held_by(const Value& value) {
  const Node& node = value.node();
  if (!node.is(kMap) || value.rank() != 0 ||
      node.attributes.expression("body") != lone_leaf(ScalarOp::kArgument, 0)) {
    return std::nullopt;
  }
  return node.arguments[0];
}

std::optional<Scalar> filling(const Value& value) {
  const Node* node = &value.node();
  while (node->op->view != nullptr) node = &node->inputs[0].node();
  if (!node->is_literal() || node->tensor.count() != 1) return std::nullopt;
  return load(node->tensor.dtype(), node->tensor.bytes(), 0);
}

bool is_filled_with(const Value& value, double number) {
  const std::optional<Scalar> held = filling(value);
  return held && is_float(value.dtype()) &&
         static_cast<float>(held->real()) == static_cast<float>(number);
}

}  // namespace ops
}  // namespace spool
