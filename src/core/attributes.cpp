#include "core/attributes.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

std::string print(std::int64_t value) { return std::to_string(value); }
std::string print(double value) { return fmt::format("{}", value); }
std::string print(const std::string& value) { return quote(value); }
std::string print(const Expression& value) { return to_string(value); }
std::string print(const Ints& values) {
  return fmt::format("[{}]", join(values, [](std::int64_t value) { return print(value); }));
}

}  // namespace

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  for (const Attribute& attribute : attributes) set(attribute.name, attribute.data);
}

void Attributes::set(std::string name, Attribute::Data data) {
  auto place = std::ranges::lower_bound(all_, name, {}, &Attribute::name);
  if (place == all_.end() || place->name != name) place = all_.insert(place, {std::move(name), {}});
  place->data = std::move(data);
}

Attributes Attributes::with(std::string name, Attribute::Data data) const {
  Attributes changed = *this;
  changed.set(std::move(name), std::move(data));
  return changed;
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto place = std::ranges::find(all_, name, &Attribute::name);
  return place == all_.end() ? nullptr : &*place;
}

template <class T>
const T& Attributes::get(std::string_view name, std::string_view kind) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) fail("attribute {} is missing", quote(name));
  const T* value = std::get_if<T>(&attribute->data);
  if (value == nullptr) fail("attribute {} must be {}", quote(name), kind);
  return *value;
}

std::int64_t Attributes::integer(std::string_view name) const {
  return get<std::int64_t>(name, "an integer");
}

double Attributes::real(std::string_view name) const { return get<double>(name, "a float"); }

const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(name, "a text");
}

const Ints& Attributes::integers(std::string_view name) const {
  return get<Ints>(name, "a list of integers");
}

const Expression& Attributes::expression(std::string_view name) const {
  return get<Expression>(name, "an expression");
}

std::string to_string(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, data] : attributes.all()) {
    text += fmt::format(" {}={}", printable(name),
                        std::visit([](const auto& value) { return print(value); }, data));
  }
  return text;
}

}  // namespace spool
