#include "onnx/known_sizes.hpp"

#include <algorithm>

#include "compiler/evaluate.hpp"
#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "primitives/map.hpp"

namespace spool::onnx {
namespace {

using Element = KnownSizes::Element;
using Elements = KnownSizes::Elements;

constexpr std::int64_t kMostElements = 64;

bool is_small_integer(const Type& type) {
  return !is_float(type.dtype) && !type.is_list && type.is_static() &&
         type.count().value() <= kMostElements;
}

Elements elements_of(const Tensor& tensor) {
  Elements elements;
  for (std::int64_t i = 0; i < tensor.count(); ++i)
    elements.emplace_back(Size(load(tensor.dtype(), tensor.bytes(), i).integer()));
  return elements;
}

Elements unknown(const Value& value) {
  Elements elements;
  while (std::ssize(elements) < value.type().count().value())
    elements.emplace_back(KnownSizes::Unknown{value, std::ssize(elements)});
  return elements;
}

std::optional<Sizes> all_known(const Elements& elements) {
  Sizes sizes;
  for (const Element& element : elements) {
    if (!std::holds_alternative<Size>(element)) return std::nullopt;
    sizes.push_back(std::get<Size>(element));
  }
  return sizes;
}

Elements seen_through(const Elements& elements, const View& view) {
  Elements seen;
  for_each_position(view.sizes, [&](const Shape& position) {
    seen.push_back(elements[static_cast<std::size_t>(view.at(position))]);
  });
  return seen;
}

View concrete(const SymbolicView& view) {
  const auto numbers = [](const Sizes& sizes) {
    return Type::with_sizes(DType::kI64, sizes).shape();
  };
  return {view.offset.value(), numbers(view.sizes), numbers(view.strides)};
}

std::optional<Size> quotient(const Size& a, const Size& b) {  // Toward zero.
  if (!surely_at_most(0, b) || b == 0) return std::nullopt;
  return max(a, 0) / b - max(0 - a, 0) / b;
}

std::optional<Size> apply(ScalarOp op, DType result, const Sizes& in) {
  using enum ScalarOp;
  if (result == DType::kBool) {
    switch (op) {
      case kCast: return 1 - is_equal(in[0], 0);
      case kEqual: return is_equal(in[0], in[1]);
      case kLess: return is_less(in[0], in[1]);
      case kLessEqual: return 1 - is_less(in[1], in[0]);
      case kNot: return 1 - in[0];
      case kAnd: return min(in[0], in[1]);
      case kOr: return max(in[0], in[1]);
      default: return std::nullopt;
    }
  }
  if (result != DType::kI64 && result != DType::kI32) return std::nullopt;  // It might wrap.
  switch (op) {
    case kCast: return in[0];
    case kNeg: return 0 - in[0];
    case kAbs: return max(in[0], 0 - in[0]);
    case kAdd: return in[0] + in[1];
    case kSub: return in[0] - in[1];
    case kMul: return in[0] * in[1];
    case kDiv: return quotient(in[0], in[1]);
    case kRem:
      if (const std::optional<Size> whole = quotient(in[0], in[1])) return in[0] - *whole * in[1];
      return std::nullopt;
    case kMin: return min(in[0], in[1]);
    case kMax: return max(in[0], in[1]);
    case kSelect: return choose(in[0], in[1], in[2]);
    default: return std::nullopt;
  }
}

/// As the tape would compute it, which wraps where a `Size` refuses.
Size apply_to_constants(const Node& node, Sizes operands) {
  operands.resize(3);
  const auto held = [&](std::size_t i) { return Scalar::from_bits(operands[i].value()); };
  return evaluate(*node.op->scalar, node.inputs.back().dtype(), node.types[0].dtype, held(0),
                  held(1), held(2))
      .integer();
}

/// A reduction of one input to one number.
std::optional<Size> fold_all(const Node& node, const Elements& input) {
  const std::optional<Sizes> sizes = all_known(input);
  if (!sizes || sizes->empty()) return std::nullopt;
  const ScalarOp op = primitives::scalar_op(primitives::fold_of(node.attributes));
  std::optional<Size> total = sizes->front();
  for (const Size& size : std::span(*sizes).subspan(1)) {
    if (total) total = apply(op, node.types[0].dtype, {*total, size});
  }
  return total;
}

std::optional<Elements> gather_elements(const Elements& table, const Elements& indices) {
  Elements elements;
  for (const Element& element : indices) {
    const Size* index = std::get_if<Size>(&element);
    if (index == nullptr || !index->is_constant()) return std::nullopt;
    elements.push_back(table[resolve_axis(index->value(), table.size())]);
  }
  return elements;
}

}  // namespace

void KnownSizes::observe(const Value& value) {
  Values pending;
  const auto meet = [&](const Value& each) {
    for (const Axis& axis : each.type().axes) axis_sizes.insert(hash(axis.size));
    if (is_small_integer(each.type()) && !elements_.contains(each)) pending.push_back(each);
  };
  // Not by recursion: a Sum of many inputs is as long a chain.
  for (meet(value); !pending.empty();) {
    const Value top = pending.back();
    const std::size_t before = pending.size();
    for (const Value& input : top.node().inputs) meet(input);
    if (pending.size() > before) continue;
    pending.pop_back();
    try {
      if (!elements_.contains(top)) elements_.emplace(top, compute(top));
    } catch (const Error&) {
      elements_.emplace(top, unknown(top));  // Such as an overflow: it may never be used as a size.
    }
  }
}

std::optional<Sizes> KnownSizes::find(const Value& value) {
  observe(value);
  if (!elements_.contains(value)) return std::nullopt;
  std::optional<Sizes> sizes = all_known(elements_.at(value));
  if (sizes || !value.node().is_constant) return sizes;
  return all_known(elements_[value] = elements_of(evaluate_once({value})[0]));
}

Sizes KnownSizes::require(const Value& value) {
  if (std::optional<Sizes> known = find(value)) return *std::move(known);
  if (value.node().is_constant) return all_known(elements_of(evaluate_once({value})[0])).value();
  Sizes sizes;
  for (const Element& element : elements_.contains(value) ? elements_.at(value) : unknown(value)) {
    const auto* open = std::get_if<Unknown>(&element);
    if (open == nullptr) {
      sizes.push_back(std::get<Size>(element));
    } else if (open->origin.node().is_constant) {
      sizes.push_back(find(open->origin)->at(static_cast<std::size_t>(open->index)));
    } else {
      sizes.push_back(Trace::measure(open->origin, open->index));
    }
  }
  return sizes;
}

bool KnownSizes::is_never_negative(const Size& size) const {
  return surely_at_most(0, size) || (!size.is_constant() && axis_sizes.contains(hash(size)));
}

Elements KnownSizes::apply_elementwise(const Node& node, std::vector<Elements> inputs) const {
  const Shape shape = node.types[0].shape();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] =
        seen_through(inputs[i], View::dense(node.inputs[i].type().shape()).broadcast_to(shape));
  }
  Elements elements = unknown(node.result());
  for (std::size_t at = 0; at < elements.size(); ++at) {
    Elements column;
    for (const Elements& input : inputs) column.push_back(input[at]);
    const std::optional<Sizes> operands = all_known(column);
    if (!operands) continue;
    if (std::ranges::all_of(*operands, &Size::is_constant)) {
      elements[at] = apply_to_constants(node, *operands);
    } else if (node.op->scalar == ScalarOp::kEqual && is_never_negative(operands->front()) &&
               surely_less(operands->back(), 0)) {
      elements[at] = Size(0);  // This is how exporters look for a -1 in a shape.
    } else if (const auto size = apply(*node.op->scalar, node.types[0].dtype, *operands)) {
      elements[at] = *size;
    }
  }
  return elements;
}

Elements KnownSizes::compute(const Value& value) const {
  const Node& node = value.node();
  if (node.is_literal()) return elements_of(node.tensor);
  if (const std::optional<Size> size = ops::size_held_by(value)) return {*size};
  std::vector<Elements> inputs;
  for (const Value& input : node.inputs) {
    if (!elements_.contains(input)) return unknown(value);
    inputs.push_back(elements_.at(input));
  }
  if (!std::ranges::all_of(node.arguments, &Size::is_constant)) return unknown(value);

  if (node.op->scalar) return apply_elementwise(node, std::move(inputs));
  if (node.op->view != nullptr) {
    return seen_through(
        inputs[0],
        concrete(node.op->view(node, SymbolicView::dense(node.inputs[0].sizes())).value()));
  }
  if (node.is(ops::kGather) && node.inputs[0].rank() == 1)
    return gather_elements(inputs[0], inputs[1]).value_or(unknown(value));
  if (node.is(ops::kReduce) && inputs.size() == 1 && value.type().count() == 1) {
    if (const std::optional<Size> total = fold_all(node, inputs[0])) return {*total};
  }
  if (!node.is(ops::kConcat) || node.attributes.integer("axis") != 0) return unknown(value);
  Elements elements;
  for (const Elements& input : inputs) elements.insert(elements.end(), input.begin(), input.end());
  return elements;
}

}  // namespace spool::onnx
