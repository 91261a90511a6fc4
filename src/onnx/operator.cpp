#include "onnx/operator.hpp"

#include <algorithm>

#include "compiler/evaluate.hpp"

namespace spool::onnx {

const Value& Call::operator[](std::size_t number) const {
  if (!has_input(number)) fail("input {} is missing", number);
  return inputs_[number];
}

const Values& Call::inputs() const {
  for (std::size_t number = 0; number < std::max<std::size_t>(inputs_.size(), 1); ++number)
    (*this)[number];
  return inputs_;
}

Ints Call::integers(std::size_t number) const {
  Ints values;
  for (const Size& size : sizes(number)) values.push_back(size.value());
  return values;
}

double Call::number(std::size_t number) const {
  const Value& value = (*this)[number];
  if (!value.node().is_constant || value.type().count() != 1) {
    fail("{} must be a constant of one element", quote(value.name()));
  }
  const Tensor tensor = value.node().is_literal() ? value.node().tensor : evaluate({value})[0];
  return load(tensor.dtype(), tensor.bytes(), 0).to_double(tensor.dtype());
}

std::optional<Ints> Call::attribute_or_input(std::string_view name, std::size_t number) {
  return has_input(number) ? integers(number) : find<Ints>(name);
}

void Call::refuse_unread_attributes() const {
  for (const auto& [name, data] : node_.attributes) {
    if (!read_.contains(name)) fail("attribute {} is not supported", quote(name));
  }
}

const Operator* find_operator(std::string_view name) {
  for (const auto family :
       {elementwise_operators(), tensor_operators(), reduction_operators(), network_operators()}) {
    const auto found = std::ranges::find(family, name, &Operator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

}  // namespace spool::onnx
