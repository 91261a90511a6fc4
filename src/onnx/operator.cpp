#include "onnx/operator.hpp"

#include <algorithm>

#include "compiler/evaluate.hpp"
#include "onnx/scope.hpp"

namespace spool::onnx {
namespace {

/// No shape, and no list of bounds or lengths, has more elements than this.
constexpr std::int64_t kMostSizes = 1 << 16;

}  // namespace

const Value& Call::operator[](std::size_t number) const {
  if (!has_input(number)) fail("input {} is missing", number);
  return inputs_[number];
}

const Values& Call::inputs() const {
  for (std::size_t number = 0; number < std::max<std::size_t>(inputs_.size(), 1); ++number)
    (*this)[number];
  return inputs_;
}

Sizes Call::sizes_of(const Value& value) const {
  if (is_float(value.dtype()) || value.type().is_list)
    fail("{} must hold integers, not {}", quote(value.name()), value.type());
  Sizes shape;
  for (const Size& size : value.sizes()) shape.emplace_back(size.value());
  if (surely_less(kMostSizes, product(shape)))
    fail("{} has more than {} elements", quote(value.name()), kMostSizes);
  return scope_.context.known.require(value);
}

Size Call::size_of(const Value& value) const {
  if (surely_differ(value.type().count(), 1))
    fail("{} must have one element, and is {}", quote(value.name()), value.type());
  return sizes_of(value.type().is_static() ? value : reshape(value, {}))[0];
}

Ints Call::integers(std::size_t number) const {
  if ((*this)[number].type().count() == 0) return {};
  if (!is_float((*this)[number].dtype()) && !scope_.context.known.find((*this)[number]))
    scope_.context.problems.need((*this)[number]);
  Ints values;
  for (const Size& size : sizes(number)) values.push_back(size.value());
  return values;
}

std::vector<double> Call::numbers(std::size_t number) const {
  const Value& value = (*this)[number];
  if (value.type().count() == 0) return {};
  if (!is_float(value.dtype()) && !value.node().is_constant) {
    const Ints whole = integers(number);
    return {whole.begin(), whole.end()};
  }
  if (!value.node().is_constant) scope_.context.problems.need(value);
  const Tensor tensor = convert(
      value.node().is_literal() ? value.node().tensor : evaluate_once({value})[0], DType::kF64);
  return {tensor.values<double>().begin(), tensor.values<double>().end()};
}

double Call::number(std::size_t number) const {
  const std::vector<double> all = numbers(number);
  if (all.size() != 1)
    fail("{} must have one element, not {}", quote((*this)[number].name()), all.size());
  return all[0];
}

std::optional<Ints> Call::attribute_or_input(std::string_view name, std::size_t number) {
  return has_input(number) ? integers(number) : find<Ints>(name);
}

std::int64_t Call::integer(std::string_view name, std::int64_t fallback) {
  return find<std::int64_t>(name).value_or(fallback);
}

bool Call::flag(std::string_view name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Call::real(std::string_view name, float fallback) {
  return find<float>(name).value_or(fallback);
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string given = find<std::string>(name).value_or(std::string(*choices.begin()));
  if (std::ranges::count(choices, given) == 0)
    fail("there is no {} {}; there are {}", name, quote(given), join(choices, quote));
  return given;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) {
  if (fallback && integer(name, 0) == 0) return *fallback;
  return supported(dtype_from_onnx(get<std::int64_t>(name)));
}

const AttributeData* Call::attribute(std::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  read_.insert(found->first);
  return scope_.resolve(found->second);
}

void Call::refuse_kind(std::string_view name, const AttributeData& data) {
  const auto* refusal = std::get_if<Unsupported>(&data);
  fail("attribute {}: {}", quote(name),
       refusal != nullptr ? refusal->why : "it is of the wrong kind");
}

void Call::refuse_unread_attributes() const {
  for (const auto& [name, data] : node_.attributes) {
    // Before opset 6, "consumed_inputs" was a hint about memory.
    if (!read_.contains(name) && scope_.resolve(data) != nullptr && name != "consumed_inputs")
      fail("attribute {} is not supported", quote(name));
  }
}

}  // namespace spool::onnx
