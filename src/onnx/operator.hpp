// How an ONNX operator becomes operations of the graph. Each family has a table in operators/.
#pragma once

#include <spool/ops/index.hpp>
#include <spool/ops/network.hpp>
#include <spool/ops/products.hpp>

#include <set>

#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "onnx/model.hpp"
#include "ops/views.hpp"

namespace spool::onnx {

class Scope;

/// One node, as its converter sees it. It notes which attributes were read, so that the importer
/// can refuse the others rather than ignore them.
class Call {
 public:
  Call(const NodeProto& node, Values inputs, std::int64_t opset_version, Scope& scope)
      : opset(opset_version), node_(node), inputs_(std::move(inputs)), scope_(scope) {}

  bool has_input(std::size_t number) const { return number < inputs_.size() && inputs_[number]; }
  /// Refuses one that is left out.
  const Value& operator[](std::size_t number) const;
  /// No value if it is left out.
  Value optional(std::size_t number) const { return has_input(number) ? inputs_[number] : Value(); }
  /// All of them, of which there must be one at least.
  const Values& inputs() const;
  std::size_t input_count() const { return inputs_.size(); }
  bool wants_output(std::size_t number) const {
    return number < node_.outputs.size() && !node_.outputs[number].empty();
  }
  std::size_t output_count() const { return node_.outputs.size(); }

  /// The elements of an integer input that is a `short_list`, as sizes. Those that follow from
  /// constants and other sizes cost nothing. The rest are read back at run time.
  Sizes sizes(std::size_t number) const;
  /// Likewise, of one that has an element for each part of a split.
  Sizes lengths(std::size_t number) const;
  /// Likewise, of one that must have one element.
  Size size(std::size_t number) const { return size_of((*this)[number]); }
  Size size_of(const Value& value) const;

  // The next two, like `Size::value`, are for what must be known when compiling, such as an axis.
  // If it follows from the model's inputs, a session compiles for each value that it meets.
  Ints integers(std::size_t number) const;
  /// A list that was an attribute until some opset, and is an optional input from then on.
  std::optional<Ints> attribute_or_input(std::string_view name, std::size_t number);

  template <class T>
  std::optional<T> find(std::string_view name) {
    const AttributeData* data = attribute(name);
    if (data == nullptr) return std::nullopt;
    if (const T* value = std::get_if<T>(data)) return *value;
    refuse_kind(name, *data);
  }

  template <class T>
  T get(std::string_view name) {
    if (std::optional<T> value = find<T>(name)) return *std::move(value);
    fail("attribute {} is missing", quote(name));
  }

  std::int64_t integer(std::string_view name, std::int64_t fallback);
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, float fallback);
  /// A text attribute that must be one of `choices`, and is the first of them by default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// An attribute that is the number of an element type.
  DType dtype(std::string_view name, std::optional<DType> fallback = std::nullopt);
  /// For an attribute that has no bearing on the result here.
  void ignore(std::string_view name) { attribute(name); }

  void refuse_unread_attributes() const;

  /// For the operators that have graphs of their own, or draw random numbers.
  Scope& scope() const { return scope_; }

  const std::int64_t opset;  ///< Of the default domain.

 private:
  Sizes sizes_of(const Value& value) const;
  const AttributeData* attribute(std::string_view name);
  [[noreturn]] static void refuse_kind(std::string_view name, const AttributeData& data);

  const NodeProto& node_;
  Values inputs_;
  Scope& scope_;
  std::set<std::string> read_;
};

struct Operator {
  std::string_view name;  ///< With its domain, unless that is the default: "com.microsoft.Gelu".
  /// Gives the outputs in order. One that is not wanted may be no value.
  Replacement (*convert)(Call&);
};

struct Family {
  std::string_view title;
  std::span<const Operator> operators;
};

std::span<const Family* const> families();

/// Null if the operator is not supported.
const Operator* find_operator(std::string_view name);

/// Refuses a list that has more than two elements for each axis that a tensor may have, so that a
/// converter can take a step for each.
Value short_list(const Value& list);

/// The elements as a constant of one axis.
template <class T>
Value constant_list(const std::vector<T>& values) {
  return constant(view(values, {std::ssize(values)}));
}

}  // namespace spool::onnx
