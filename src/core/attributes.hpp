#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/expression.hpp"

namespace spool {

using Ints = std::vector<std::int64_t>;

struct Attribute {
  using Data = std::variant<std::int64_t, double, std::string, Ints, Expression>;

  std::string name;
  Data data;

  bool operator==(const Attribute&) const = default;
};

/// The settings of a node or a kernel. They are generic data, so that printing, comparing and
/// saving them are each written once. A getter refuses one that is missing or of another kind.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  /// Adds or replaces.
  void set(std::string name, Attribute::Data data);
  Attributes with(std::string name, Attribute::Data data) const;

  bool has(std::string_view name) const { return find(name) != nullptr; }
  std::int64_t integer(std::string_view name) const;
  /// False if it is missing.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& integers(std::string_view name) const;
  const Expression& expression(std::string_view name) const;

  /// In order of name.
  const std::vector<Attribute>& all() const { return all_; }

  bool operator==(const Attributes&) const = default;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name, std::string_view kind) const;

  std::vector<Attribute> all_;
};

/// " axis=1 strides=[2, 2]": each with a space before it.
std::string to_string(const Attributes& attributes);

}  // namespace spool
