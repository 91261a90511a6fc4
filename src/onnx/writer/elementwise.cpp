// Scalar operators, and the functions that ONNX has whole.
#include "ops/elementwise.hpp"

#include <algorithm>
#include <numbers>

#include "onnx/tensor_writer.hpp"
#include "onnx/writer/convert.hpp"

namespace spool::onnx::writer {
namespace {

using ops::cast_overflowing;

/// The operations that are one operator, on the same inputs.
constexpr std::pair<std::string_view, const char*> kSame[] = {
    {"abs", "Abs"},   {"acos", "Acos"},       {"acosh", "Acosh"},
    {"add", "Add"},   {"asin", "Asin"},       {"asinh", "Asinh"},
    {"atan", "Atan"}, {"atanh", "Atanh"},     {"cos", "Cos"},
    {"cosh", "Cosh"}, {"div", "Div"},         {"equal", "Equal"},
    {"erf", "Erf"},   {"exp", "Exp"},         {"floor", "Floor"},
    {"gelu", "Gelu"}, {"less", "Less"},       {"less_equal", "LessOrEqual"},
    {"log", "Log"},   {"max", "Max"},         {"min", "Min"},
    {"mul", "Mul"},   {"neg", "Neg"},         {"pow", "Pow"},
    {"relu", "Relu"}, {"round", "Round"},     {"select", "Where"},
    {"sin", "Sin"},   {"sigmoid", "Sigmoid"}, {"softplus", "Softplus"},
    {"sinh", "Sinh"}, {"sqrt", "Sqrt"},       {"sub", "Sub"},
    {"tan", "Tan"},   {"tanh", "Tanh"},
};

bool is_between(const Value& integer, std::int64_t low, std::int64_t high) {
  const std::optional<Scalar> held = ops::filling(integer);
  return held && low <= held->integer() && held->integer() <= high;
}

/// ONNX leaves open what a float beyond an integer type becomes. A saturating cast relies on an
/// infinity's becoming the type's end, so that choice is made among the integers.
Value convert_cast(const Value& x, const Type& type) {
  if (x.node().is(kConstant)) return constant(spool::convert(x.node().tensor, type.dtype));
  const Values& choice = x.node().inputs;
  if (is_integer(type.dtype) && ops::is(x, ScalarOp::kSelect) &&
      ops::is_filled_with(choice[1], ops::kInfinite)) {
    return where(choice[0], cast_overflowing(choice[1], type.dtype),
                 cast_overflowing(choice[2], type.dtype));
  }
  return moved("Cast", {x}, type, {{"to", std::int64_t{dtype_to_onnx(type.dtype)}}});
}

/// A runtime may stop at a division by 0, and at one of the least integer by -1.
Value integer_quotient(const Value& a, const Value& b, const Type& type) {
  if (is_between(b, 1, INT64_MAX)) return computed("Div", {a, b}, type);
  Value is_special = equal(b, 0);
  if (info(type.dtype).kind == DTypeKind::kSigned)
    is_special = logical_or(is_special, equal(b, -1));
  return where(is_special, a * b, computed("Div", {a, where(is_special, 1, b)}, type));
}

/// ONNX shifts only unsigned integers, and by less than their width.
Value shifted(const Value& a, const Value& b, const Type& type, bool is_left) {
  const auto wide = [](const Value& x) { return cast_overflowing(x, DType::kI64); };
  const auto bits = [](const Value& x) { return cast_overflowing(x, DType::kU64); };
  const bool keeps_sign = !is_left && info(type.dtype).kind == DTypeKind::kSigned;
  const auto flipped = [&](const Value& x) {
    return keeps_sign ? where(less(a, 0), bitwise_not(x), x) : x;
  };
  const bool is_short = is_between(b, 0, 63);
  const Value count = is_short ? b : bitwise_and(wide(b), 63);
  Value y = wide(moved("BitShift", {bits(flipped(wide(a))), bits(count)}, {DType::kU64, type.axes},
                       {{"direction", is_left ? "LEFT" : "RIGHT"}}));
  if (!is_short) y = where(equal(count, wide(b)), y, 0);
  return cast_overflowing(flipped(y), type.dtype);
}

/// The operator on its operands in another type, which keeps what matters of them.
Value by_way_of(DType dtype, const Node& node) {
  Values inputs = node.inputs;
  for (Value& input : std::span(inputs).last(2)) input = cast_overflowing(input, dtype);
  return cast_overflowing(remake(node, inputs), node.types[0].dtype);
}

Value on_integers(ScalarOp op, const Node& node) {
  using enum ScalarOp;
  const Type& type = node.types[0];
  const Value& a = node.inputs[0];
  const Value& b = node.inputs.back();
  const bool on_bools = b.dtype() == DType::kBool;
  const bool on_u64 = b.dtype() == DType::kU64;
  const auto logic = [&](const std::string& name) {
    return moved(on_bools ? name : "Bitwise" + name, node.inputs, type);
  };
  switch (op) {
    case kNot: return logic("Not");
    case kAnd: return logic("And");
    case kOr: return logic("Or");
    case kXor: return logic("Xor");
    case kShiftLeft:
    case kShiftRight: return shifted(a, b, type, op == kShiftLeft);
    case kFloor: return a;
    case kRelu: return maximum(a, 0);
    case kMax:
    case kMin:  // ONNX Runtime 1.26 misorders i64 that differ only in their low 32 bits.
      if (byte_size(b.dtype()) < 8 && b.dtype() != DType::kU32) return {};
      return where(op == kMax ? less(a, b) : less(b, a), b, a);
    case kNeg: return on_u64 ? 0 - a : Value();
    case kDiv: return integer_quotient(a, b, type);
    case kRem: {
      const Value rest = a - integer_quotient(a, b, type) * b;
      return is_between(b, 1, INT64_MAX) ? rest : where(equal(b, 0), 0, rest);
    }
    case kLess:
    case kLessEqual: return on_bools ? by_way_of(DType::kI32, node) : Value();
    case kPow:
    case kSelect: return on_bools || on_u64 ? by_way_of(DType::kI64, node) : Value();
    default: return {};
  }
}

Value on_floats(ScalarOp op, const Node& node) {
  using enum ScalarOp;
  const Type& type = node.types[0];
  const Value& a = node.inputs[0];
  const Value& b = node.inputs.back();
  switch (op) {
    case kRem: return computed("Mod", {a, b}, type, {{"fmod", std::int64_t{1}}});
    case kRsqrt: return computed("Reciprocal", {sqrt(a)}, type);
    case kExp2: return pow(ops::scalar(type.dtype, 2), a);
    case kLog2: return log(a) * std::numbers::log2e;
    case kLog10: return log(a) * std::numbers::log10e;
    case kErfc: return 1 - erf(a);
    case kSilu: return a * sigmoid(a);
    // These two keep their digits near 0.
    case kExpm1: return tanh(a * 0.5) * (exp(a) + 1);
    case kLog1p: {
      const Value sum = a + 1;
      const Value is_itself = logical_or(equal(sum, 1), equal(sum, ops::kInfinite));
      return where(is_itself, a, log(sum) * (a / (sum - 1)));
    }
    case kCopySign:  // The reciprocal tells the zeros apart.
      return abs(a) * where(less(b + 1 / b, 0), -1, ops::scalar(type.dtype, 1));
    default: return {};
  }
}

}  // namespace

Replacement convert_elementwise(const Node& node) {
  const Type& type = node.types[0];
  const std::string_view name = node.op->name;
  if (const std::optional<ScalarOp> op = node.op->scalar) {
    if (op == ScalarOp::kCast) return convert_cast(node.inputs[0], type);
    const auto special = is_float(node.inputs.back().dtype()) ? on_floats : on_integers;
    if (const Value result = special(*op, node)) return result;
  } else if (name == "bitcast" && is_integer(node.inputs[0].dtype()) && is_integer(type.dtype)) {
    return cast_overflowing(node.inputs[0], type.dtype);
  } else if (type.dtype == DType::kF64) {
    return {};  // Runtimes have the rarer functions only in f32.
  } else if (name == "leaky_relu" && node.inputs[0].type() == type) {
    const std::optional<Scalar> slope = ops::filling(node.inputs[1]);
    if (!is_float(type.dtype)) return {};
    if (!slope) return computed("PRelu", node.inputs, type);
    return computed("LeakyRelu", {node.inputs[0]}, type, {{"alpha", slope->real()}});
  }
  const auto* same = std::ranges::find(kSame, name, [](const auto& row) { return row.first; });
  return same != std::end(kSame) ? computed(same->second, node.inputs, type) : Value();
}

}  // namespace spool::onnx::writer
