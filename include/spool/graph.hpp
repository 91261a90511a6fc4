#pragma once

#include <spool/tensor.hpp>
#include <spool/type.hpp>

#include <memory>
#include <string>
#include <vector>

namespace spool {

struct Node;

/// A tensor in a graph: one result of one operation. Immutable but for its name, and cheap to
/// copy. Operations check their operands when they are written, so a value's type is always known.
class SPOOL_API Value {
 public:
  /// No value: stands for an optional operand that is left out.
  Value() = default;

  explicit operator bool() const { return node_ != nullptr; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  std::size_t rank() const { return type().rank(); }
  const Size& size(std::int64_t axis) const { return type().size(axis); }
  Sizes sizes() const { return type().sizes(); }

  /// What messages and listings call this value; may be empty.
  const std::string& name() const;
  /// Names the value and all its copies, unless it has a name already, and returns it. No other
  /// thread may be using it meanwhile.
  const Value& named(std::string name) const;

  /// For Spool's own use: a `Node` is opaque, and which nodes an operation makes may change.
  const Node& node() const;
  std::size_t index() const { return index_; }

  /// Identity, not a comparison of elements.
  bool operator==(const Value&) const = default;

 private:
  friend struct Node;

  Value(std::shared_ptr<const Node> node, std::size_t index)
      : node_(std::move(node)), index_(index) {}

  std::shared_ptr<const Node> node_;
  std::size_t index_ = 0;
};

using Values = std::vector<Value>;

/// An argument of a graph. A free size is bound at each call.
SPOOL_API Value input(std::string name, Type type);
inline Value input(std::string name, std::string_view type) {
  return input(std::move(name), Type::parse(type));
}
/// Elements that never change. Shares the tensor's memory, or copies it if it is borrowed.
SPOOL_API Value constant(const Tensor& tensor);
/// A constant that training may change.
SPOOL_API Value weight(std::string name, const Tensor& initial);

struct NamedValue {
  std::string name;
  Value value;
};

/// A function, from values made by `input` to named results.
struct Graph {
  Values inputs;
  std::vector<NamedValue> outputs;
  /// New values for the globals of these names, assigned when the function ends.
  std::vector<NamedValue> assignments{};
  /// The size symbols that depend on data, each with the value that settles it. One may depend only
  /// on those before it. Among them, without a name, is whatever calls the host, in the order of
  /// the calls. To change a traced or imported graph, change a copy, so that it keeps them.
  std::vector<NamedValue> sizes{};
};

/// One line for each operation, in the order of evaluation. It is for people, and may change.
SPOOL_API std::string to_string(const Graph& graph);

}  // namespace spool
