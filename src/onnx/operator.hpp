// How an ONNX operator becomes operations of the graph. Each family's file has a table of them.
#pragma once

#include <spool/ops.hpp>

#include <set>

#include "core/text.hpp"
#include "onnx/known_sizes.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// One node, as its converter sees it. It notes which attributes were read, so that the importer
/// can refuse the others rather than ignore them.
class Call {
 public:
  Call(const NodeProto& node, Values inputs, std::int64_t opset_version, KnownSizes& known)
      : opset(opset_version), node_(node), inputs_(std::move(inputs)), known_(known) {}

  bool has_input(std::size_t number) const { return number < inputs_.size() && inputs_[number]; }
  /// Refuses one that is left out.
  const Value& operator[](std::size_t number) const;
  /// All of them, of which there must be one at least.
  const Values& inputs() const;
  bool wants_output(std::size_t number) const {
    return number < node_.outputs.size() && !node_.outputs[number].empty();
  }
  std::size_t output_count() const { return node_.outputs.size(); }

  /// The elements of an integer input, which must follow from constants and from inputs' sizes.
  Sizes sizes(std::size_t number) const { return known_.require((*this)[number]); }
  /// Likewise, and they must be constants.
  Ints integers(std::size_t number) const;
  /// The one element of a constant input.
  double number(std::size_t number) const;

  template <class T>
  std::optional<T> find(std::string_view name) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return std::nullopt;
    read_.insert(found->first);
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    const auto* refusal = std::get_if<Unsupported>(&found->second);
    fail("attribute {}: {}", quote(name),
         refusal != nullptr ? refusal->why : "it is of the wrong kind");
  }

  template <class T>
  T get(std::string_view name) {
    if (std::optional<T> value = find<T>(name)) return *std::move(value);
    fail("attribute {} is missing", quote(name));
  }

  std::int64_t integer(std::string_view name, std::int64_t fallback) {
    return find<std::int64_t>(name).value_or(fallback);
  }
  double real(std::string_view name, float fallback) {
    return find<float>(name).value_or(fallback);
  }
  /// A list that was an attribute until some opset, and is an optional input from then on.
  std::optional<Ints> attribute_or_input(std::string_view name, std::size_t number);
  /// For an attribute that has no bearing on the result here.
  void ignore(std::string_view name) { read_.emplace(name); }

  void refuse_unread_attributes() const;

  const std::int64_t opset;

 private:
  const NodeProto& node_;
  Values inputs_;
  KnownSizes& known_;
  std::set<std::string> read_;
};

struct Operator {
  std::string_view name;
  Replacement (*convert)(Call&);
};

std::span<const Operator> elementwise_operators();
std::span<const Operator> tensor_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> network_operators();

/// Null if the default domain's operator of this name is not supported.
const Operator* find_operator(std::string_view name);

}  // namespace spool::onnx
