#include "onnx/known_sizes.hpp"

#include <algorithm>

#include "compiler/evaluate.hpp"
#include "core/text.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"

namespace spool::onnx {
namespace {

constexpr std::int64_t kMostElements = 64;

bool is_small_integer(const Type& type) {
  return !is_float(type.dtype) && type.is_static() && type.count().value() <= kMostElements;
}

Sizes elements_of(const Tensor& tensor) {
  Sizes elements;
  for (std::int64_t i = 0; i < tensor.count(); ++i)
    elements.emplace_back(load(tensor.dtype(), tensor.bytes(), i).integer());
  return elements;
}

Sizes seen_through(const Sizes& elements, const View& view) {
  Sizes seen;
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

std::optional<Size> truth(bool surely_true, bool surely_false) {
  return surely_true || surely_false ? std::optional<Size>(surely_true ? 1 : 0) : std::nullopt;
}

std::optional<Size> apply(ScalarOp op, DType result, const Sizes& in) {
  using enum ScalarOp;
  switch (op) {
    case kCast: return byte_size(result) >= 4 ? std::optional(in[0]) : std::nullopt;
    case kNeg: return 0 - in[0];
    case kAdd: return in[0] + in[1];
    case kSub: return in[0] - in[1];
    case kMul: return in[0] * in[1];
    case kDiv:  // Toward zero.
      if (!surely_at_most(0, in[1]) || in[1] == 0) return std::nullopt;
      return max(in[0], 0) / in[1] - max(0 - in[0], 0) / in[1];
    case kMin: return min(in[0], in[1]);
    case kMax: return max(in[0], in[1]);
    case kEqual: return truth(in[0] == in[1], surely_differ(in[0], in[1]));
    case kLess: return truth(surely_less(in[0], in[1]), surely_at_most(in[1], in[0]));
    case kSelect: return in[0] * in[1] + (1 - in[0]) * in[2];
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

std::optional<Sizes> apply_elementwise(const Node& node, std::vector<Sizes> inputs) {
  const Shape shape = node.types[0].shape();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] =
        seen_through(inputs[i], View::dense(node.inputs[i].type().shape()).broadcast_to(shape));
  }
  Sizes elements;
  while (elements.size() < inputs[0].size()) {
    Sizes operands;
    for (const Sizes& input : inputs) operands.push_back(input[elements.size()]);
    const std::optional<Size> element =
        std::ranges::all_of(operands, &Size::is_constant)
            ? apply_to_constants(node, operands)
            : apply(*node.op->scalar, node.types[0].dtype, operands);
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

std::optional<Sizes> gather_elements(const Sizes& table, const Sizes& indices) {
  Sizes elements;
  for (const Size& index : indices) {
    if (!index.is_constant() || index.value() < -std::ssize(table) ||
        index.value() >= std::ssize(table))
      return std::nullopt;
    elements.push_back(table[resolve_axis(index.value(), table.size())]);
  }
  return elements;
}

}  // namespace

void KnownSizes::observe(const Value& value) {
  if (!is_small_integer(value.type()) || elements_.contains(value)) return;
  // Only the nodes of one operator's expansion are new, so this does not go deep.
  for (const Value& input : value.node().inputs) observe(input);
  try {
    elements_[value] = compute(value.node());
  } catch (const Error&) {
    elements_[value] = std::nullopt;  // It overflows as a size, and may never be used as one.
  }
}

Sizes KnownSizes::require(const Value& value) {
  observe(value);
  if (const Sizes* known = find(value)) return *known;
  if (is_float(value.dtype()))
    fail("{} must hold integers, not {}", quote(value.name()), value.dtype());
  if (!value.node().is_constant) {
    fail("{} depends on the model's data or on float arithmetic, and such sizes are not supported",
         quote(value.name()));
  }
  return elements_of(evaluate({value})[0]);
}

const Sizes* KnownSizes::find(const Value& value) const {
  const auto found = elements_.find(value);
  return found != elements_.end() && found->second ? &*found->second : nullptr;
}

std::optional<Sizes> KnownSizes::compute(const Node& node) const {
  if (node.is_literal()) return elements_of(node.tensor);
  if (const std::optional<Size> size = ops::size_held_by(node.result())) return Sizes{*size};
  std::vector<Sizes> inputs;
  for (const Value& input : node.inputs) {
    if (find(input) == nullptr) return std::nullopt;
    inputs.push_back(*find(input));
  }
  if (!std::ranges::all_of(node.arguments, &Size::is_constant)) return std::nullopt;

  if (node.op->scalar) return apply_elementwise(node, std::move(inputs));
  if (node.op->view != nullptr) {
    return seen_through(
        inputs[0],
        concrete(node.op->view(node, SymbolicView::dense(node.inputs[0].sizes())).value()));
  }
  if (node.is(ops::kGather) && node.inputs[0].rank() == 1)
    return gather_elements(inputs[0], inputs[1]);
  if (!node.is(ops::kConcat) || node.attributes.integer("axis") != 0) return std::nullopt;
  Sizes elements;
  for (const Sizes& input : inputs) elements.insert(elements.end(), input.begin(), input.end());
  return elements;
}

}  // namespace spool::onnx
