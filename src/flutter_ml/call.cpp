#include "flutter_ml/call.hpp"

#include <algorithm>
#include <cfloat>

#include "flutter_ml/geometry.hpp"
#include "ops/indexing.hpp"

namespace spool::flutter_ml {
namespace {

Value reshaped(const Value& x, const Sizes& sizes) {
  const Value& whole = x.node().is(ops::kReshape) ? x.node().inputs[0] : x;
  return whole.sizes() == sizes ? whole : reshape(whole, sizes);
}

}  // namespace

void Call::translate() {
  bool has_effect = false;
  for (const Operand& each : instruction_.operands) {
    if (!each.field->is_tensor()) continue;
    if (kind(each) == Binding::Kind::kUnknown) refuse_unknown(each);
    if (kind(each) == Binding::Kind::kDiscarded) {
      warn(Fault::kMissingGradient,
           fmt::format("there is no tensor {}, so that gradient is discarded",
                       quote(shared_.script.names[each.value])));
    }
    has_effect = has_effect || (each.field->is_written && kind(each) == Binding::Kind::kTensor);
  }
  if (!has_effect) return;

  instruction_.opcode->translate(*this);
  for (auto& [place, value, adds] : writes_) {
    if (adds) value = reshaped(tensor(place), value.sizes()) + value;
    // A tensor's shape is its binding's, so a last reshape would only cost a copy.
    if (value.node().is(ops::kReshape)) value = Value(value.node().inputs[0]);
    shared_.tensors[place] = shared_.result.writes[place] = value;
  }
}

const Operand& Call::operand(Label label) const {
  const auto first = std::ranges::find(instruction_.operands, label.text,
                                       [](const Operand& each) { return each.field->label; });
  return instruction_.operands.at(static_cast<std::size_t>(first - instruction_.operands.begin()) +
                                  label.item);
}

void Call::refuse_unknown(const Operand& tensor) const {
  fail("there is no tensor {}", quote(shared_.script.names[tensor.value]));
}

std::size_t Call::length(std::string_view list) const {
  return static_cast<std::size_t>(std::ranges::count(
      instruction_.operands, list, [](const Operand& each) { return each.field->label; }));
}

bool Call::has(Label label) const { return kind(operand(label)) != Binding::Kind::kLeftOut; }

const Shape& Call::shape(Label label) const {
  const std::optional<Shape>& known = shared_.bindings[operand(label).value].shape;
  if (!known) refuse_unknown(operand(label));
  return *known;
}

Shape Call::shape(Label label, std::size_t rank) const {
  const Shape& own = shape(label);
  if (own.size() > rank) fail("the rank of {} must be at most {}", mention(label), rank);
  return append(Shape::filled(rank - own.size(), 1), own);
}

std::string Call::mention(Label label) const {
  return fmt::format("{} {} {}", label.text, quote(shared_.script.names[operand(label).value]),
                     shape(label));
}

const Value& Call::tensor(std::size_t place) {
  Value& value = shared_.tensors[place];
  if (!value) value = shared_.leaves.tensor(place);
  return value;
}

Value Call::as(Label label, const Shape& shape) {
  if (count(label) != element_count(shape))
    fail("{} must have {} elements, to be read as {}", mention(label), element_count(shape), shape);
  if (kind(operand(label)) == Binding::Kind::kDiscarded) return zeros(sizes_of(shape));
  return reshaped(tensor(operand(label).value), sizes_of(shape));
}

Value Call::operator()(Label label) {
  if (!first_elementwise_) first_elementwise_ = label;
  if (count(label) != count(*first_elementwise_))
    fail("{} and {} must have as many elements", mention(*first_elementwise_), mention(label));
  return flat(label);
}

std::int64_t Call::integer(Label label, std::int64_t least, std::int64_t most) const {
  const std::int64_t value = number(label).integer();
  if (value < least) fail("{} must be at least {}, not {}", label.text, least, value);
  if (value > most) fail("{} must be at most {}, not {}", label.text, most, value);
  return value;
}

Value Call::argument(Label label) const {
  const auto& [field, place] = operand(label);
  return shared_.leaves.argument(place,
                                 field->kind == Field::Kind::kF32 ? DType::kF32 : DType::kI64);
}

Value Call::argument(Label label, double low, double high) {
  shared_.result.bounds.push_back({{index_, std::string(label.text), low, high}, operand(label)});
  return argument(label);
}

Value Call::index_argument(Label label, std::int64_t size) {
  const Value index = argument(label, 0, static_cast<double>(size));
  return shared_.leaves.refuses_indices ? index + ops::zeros_if_in_range(index, size, false)
                                        : index;
}

Value Call::indices(const Value& elements, std::int64_t size, std::string what,
                    bool may_be_negative) {
  const Positions positions(elements, size);
  Value is_allowed = positions.is_inside;
  if (may_be_negative) is_allowed = logical_or(is_allowed, less(elements, 0));

  if (shared_.leaves.refuses_indices) {
    const Value given = cast(elements, DType::kI64, Rounding::kDefault, true);
    const Value stray = where(equal(given, 0), size, given);  // NaN has become 0.
    return positions.index + ops::zeros_if_in_range(where(is_allowed, 0, stray), size, false);
  }
  const Value stray = maximum(cast(elements, DType::kF32), -FLT_MAX);
  shared_.result.checks.push_back(
      {{index_, std::move(what), may_be_negative ? -ops::kInfinite : 0, static_cast<double>(size)},
       amax(where(is_allowed, -ops::kInfinite, stray))});
  return positions.index;
}

void Call::write(Label label, const Value& value, bool adds) {
  if (kind(operand(label)) != Binding::Kind::kTensor) return;
  if (value.type().count() != count(label))
    fail("{} must have {} elements, for the result", mention(label), value.type().count());
  writes_.push_back({operand(label).value, value, adds});
}

void Call::warn(Fault fault, std::string_view message) {
  shared_.result.warnings.try_emplace(fault, fmt::format("{}: {}", instruction_.where(), message));
}

}  // namespace spool::flutter_ml
