#include "ops/elementwise.hpp"

#include <algorithm>
#include <cmath>

#include "ops/operands.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

thread_local int strict_scopes = 0;

Value constant_of(DType dtype, Scalar value) { return constant(filled(dtype, {}, value)); }

/// A number must keep its value in the type that it takes, unless that is a float.
Value number_as(Scalar number, DType own, DType dtype) {
  const Scalar held = convert(number, own, dtype);
  const double given = number.to_double(own);
  if (!is_float(dtype) && held.to_double(dtype) != given) {
    fail("the number {} is not a value of {}; `cast` the tensor to a type that holds it",
         to_string(number, own), dtype);
  }
  const bool overflows = is_float(dtype) && std::isnan(held.real()) && !std::isnan(given);
  return overflows ? scalar(dtype, std::clamp(given, lowest(dtype), highest(dtype)))
                   : constant_of(dtype, held);
}

Value size_as(const Size& size, DType dtype) {
  if (size.is_constant()) return number_as(Scalar::from_bits(size.value()), DType::kI64, dtype);
  const Value value = to_value(size, dtype);
  if (is_float(dtype) || byte_size(dtype) >= 4) return value;
  const Size kept = min(max(size, static_cast<std::int64_t>(lowest(dtype))),
                        static_cast<std::int64_t>(highest(dtype)));
  return require(value, {size, kept, fmt::format("the size {} must fit {}", size, dtype)});
}

/// Whether x takes the type of `other`. For a function of reals, no type is an integer.
bool yields(const Value& x, const Value& other, Takes takes) {
  if (StrictTypes::are_on() || other.dtype() == DType::kBool) return false;
  const bool truncates = is_float(x.dtype()) && !is_float(other.dtype()) && takes != Takes::kReals;
  return x.dtype() == DType::kBool || (x.rank() == 0 && other.rank() > 0 && !truncates);
}

DType dtype_of_numbers(const Operands& operands) {
  DType dtype = DType::kBool;
  for (const Operand& operand : operands) {
    if (std::holds_alternative<double>(operand.held)) return DType::kF32;
    if (operand.value() != nullptr || std::holds_alternative<bool>(operand.held)) continue;
    const auto* large = std::get_if<std::uint64_t>(&operand.held);
    dtype = std::max(dtype, large != nullptr && *large >> 63 != 0 ? DType::kU64 : DType::kI64);
  }
  return dtype;
}

/// Whether there is nothing to arrange, and no size to compare.
bool have_met(const Values& values) {
  const Value& widest = *std::ranges::max_element(values, {}, &Value::rank);
  return !has_names(widest) && std::ranges::all_of(values, [&](const Value& value) {
    return value.rank() == 0 || value.type().axes == widest.type().axes;
  });
}

}  // namespace

Value as_value(const Operand& operand, DType dtype) {
  return std::visit(
      [&]<class T>(const T& held) -> Value {
        if constexpr (std::is_same_v<T, Value>) {
          return held;
        } else if constexpr (std::is_same_v<T, Size>) {
          return size_as(held, dtype);
        } else if constexpr (std::is_same_v<T, double>) {
          return number_as(Scalar::of(DType::kF64, held), DType::kF64, dtype);
        } else {
          return number_as(Scalar::from_bits(static_cast<std::int64_t>(held)), kDTypeOf<T>, dtype);
        }
      },
      operand.held);
}

StrictTypes::StrictTypes() { ++strict_scopes; }
StrictTypes::~StrictTypes() { --strict_scopes; }
bool StrictTypes::are_on() { return strict_scopes > 0; }

Value beside(const Value& x, const Value& other) {
  if (x.dtype() == other.dtype() || !yields(x, other, Takes::kAnything)) return x;
  return named_after(cast(x, other.dtype()), x, form::kCast);
}

DType shared_dtype(const Operands& operands, Takes takes) {
  const auto weight = [](const Value& x) {
    return std::pair(x.dtype() != DType::kBool, x.rank() > 0);
  };
  const Value* leader = nullptr;
  for (const Operand& operand : operands) {
    const Value* value = operand.value();
    if (value != nullptr && (leader == nullptr || weight(*leader) < weight(*value))) leader = value;
  }
  if (leader == nullptr) return dtype_of_numbers(operands);
  for (const Operand& operand : operands) {
    const Value* value = operand.value();
    if (value == nullptr || value->dtype() == leader->dtype() || yields(*value, *leader, takes))
      continue;
    const auto [first, second] = std::minmax(leader, value);  // As they were given.
    fail("the operands must have one element type, not {} and {}; `cast` one of them",
         first->dtype(), second->dtype());
  }
  const bool follows_numbers = leader->dtype() == DType::kBool && !StrictTypes::are_on();
  return follows_numbers ? dtype_of_numbers(operands) : leader->dtype();
}

Values of_one_type(const Operands& operands, Takes takes) {
  DType dtype = shared_dtype(operands, takes);
  if (takes == Takes::kNumbers && dtype == DType::kBool) fail("it takes numbers, not bool");
  if (takes == Takes::kIntegers && !is_integer(dtype)) fail("it takes integers, not {}", dtype);
  if (takes == Takes::kBits && is_float(dtype)) fail("it takes bools or integers, not {}", dtype);
  if (takes == Takes::kReals && !is_float(dtype)) dtype = DType::kF32;
  Values values;
  for (const Operand& operand : operands) {
    const Value value = as_value(operand, dtype);
    if (value.type().is_list) fail("{} is a list, not a tensor", mention(value));
    values.push_back(value.dtype() == dtype ? value
                                            : named_after(cast(value, dtype), value, form::kCast));
  }
  return values;
}

Value on_meeting(const Values& values, const Body& body) {
  if (have_met(values)) return body(values);
  const Met met = meet(values);
  return met.named(body(met.values));
}

Value elementwise(std::string_view name, Takes takes, const Operands& operands, const Body& body) {
  return written(name, operands, [&] { return on_meeting(of_one_type(operands, takes), body); });
}

Value elementwise(std::string_view name, Takes takes, const Operands& operands, const Op& op) {
  return elementwise(name, takes, operands, [&](const Values& x) { return make(op, x); });
}

Value formula(std::string_view name, Takes takes, const Operands& operands, const Body& body) {
  return elementwise(name, takes, operands, [&](Values x) {
    const DType dtype = x[0].dtype();
    std::ranges::transform(x, x.begin(), widened);
    const Value result = body(x);
    return result.dtype() == x[0].dtype() ? cast_overflowing(result, dtype) : result;
  });
}

Value real_function(const Op& op, const Operands& operands) {
  if (op.scalar) return elementwise(op.name, Takes::kReals, operands, op);
  return formula(op.name, Takes::kReals, operands, [&](const Values& x) { return make(op, x); });
}

Value remake_transposed(const Node& node, const Values& inputs, const Ints& /*order*/) {
  return remake(node, inputs);
}

Types infer_scalar(ScalarOp which, const Infer& op) {
  if (which == ScalarOp::kCast) return infer_composite(op);
  std::vector<DType> dtypes;
  for (const Type& input : op.inputs) dtypes.push_back(input.dtype);
  return {{result_dtype(which, dtypes), op.broadcast(0, op.inputs.size())}};
}

Types infer_composite(const Infer& op) {
  const DType dtype = op.attributes.has("to") ? *find_dtype(op.attributes.text("to")) : op[0].dtype;
  return {{dtype, op.broadcast(0, op.inputs.size())}};
}

Values summed_to_inputs(const Backward& b, Values shares) {
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (b.wanted[i] && shares[i]) shares[i] = sum_to(shares[i], b.input(i).sizes());
  }
  return shares;
}

const Op kMap{.name = "map", .primitive = &primitives::kMap};

Value map(Expression body, Values inputs, const Sizes& domain, const Sizes& arguments) {
  Sizes all = domain;
  all.insert(all.end(), arguments.begin(), arguments.end());
  return make(kMap, std::move(inputs), {{"body", std::move(body)}, {"rank", std::ssize(domain)}},
              all);
}

Value scalar(DType dtype, double value) { return constant_of(dtype, Scalar::of(dtype, value)); }

std::optional<Size> size_held_by(const Value& value) {
  const Node& node = value.node();
  if (!node.is(kMap) || value.rank() != 0) return std::nullopt;
  const std::vector<Step>& steps = node.attributes.expression("body").steps;
  if (steps.size() != 1 || steps[0].op != ScalarOp::kArgument) return std::nullopt;
  return node.arguments[steps[0].which()];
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

}  // namespace spool::ops

namespace spool {

Value detail::formula(std::string_view name, const std::vector<Operand>& operands,
                      const std::function<Value(const Values&)>& body) {
  return ops::formula(name, ops::Takes::kReals, operands, body);
}

}  // namespace spool
