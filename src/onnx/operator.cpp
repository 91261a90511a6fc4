#include "onnx/operator.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/unknown_size.hpp"
#include "onnx/scope.hpp"

namespace spool::onnx {

Value short_list(const Value& list) {
  const auto most_axes = static_cast<std::int64_t>(limit_of(Limit::kRank));
  if (surely_less(2 * most_axes, list.type().count()))
    fail("{} is {}, which is too long: max_rank is {}", quote(list.name()), list.type(), most_axes);
  return list;
}

const Value& Call::operator[](std::size_t number) const {
  if (!has_input(number)) fail("input {} is missing", number);
  return inputs_[number];
}

const Values& Call::inputs() const {
  for (std::size_t number = 0; number < std::max<std::size_t>(inputs_.size(), 1); ++number)
    (*this)[number];
  return inputs_;
}

Sizes Call::sizes(std::size_t number) const { return sizes_of(short_list((*this)[number])); }

Sizes Call::lengths(std::size_t number) const {
  const Value& value = (*this)[number];
  if (value.type().is_static())
    scope_.context.count_nodes(static_cast<std::uint64_t>(value.type().count().value()));
  return sizes_of(value);
}

Sizes Call::sizes_of(const Value& value) const {
  if (is_float(value.dtype()) || value.type().is_list)
    fail("{} must hold integers, not {}", quote(value.name()), value.type());
  for (const Size& size : value.sizes()) {
    if (!size.is_constant()) throw UnknownSize(size);
  }
  return scope_.context.known.require(value);
}

Size Call::size_of(const Value& value) const {
  if (surely_differ(value.type().count(), 1))
    fail("{} must have one element, and is {}", quote(value.name()), value.type());
  return sizes_of(value.type().is_static() ? value : reshape(value, {}))[0];
}

Ints Call::integers(std::size_t number) const {
  const Value value = short_list((*this)[number]);
  if (value.type().count() == 0) return {};
  if (!is_float(value.dtype()) && !scope_.context.known.find(value))
    scope_.context.problems.need(value);
  Ints values;
  for (const Size& size : sizes_of(value)) values.push_back(size.value());
  return values;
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
