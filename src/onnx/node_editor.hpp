#pragma once

#include "onnx/editing.hpp"
#include "onnx/scope.hpp"

namespace spool::onnx {

/// Edits the nodes of a main graph one at a time, and converts them in a scope as it goes. So each
/// edit can ask about the values that the earlier ones gave.
class NodeEditor {
 public:
  /// Both must outlive this.
  NodeEditor(Proto& model, Scope& scope);

  /// Keeps a name that is no node's and no initialiser's from being given out.
  void reserve(const std::string& name) { makers_.emplace(name, nullptr); }

  /// Takes up a node of the model, and converts it as it has been edited.
  void start(const NodeProto& node) { node_ = node; }
  void finish() { convert(node_); }
  const NodeProto& node() const { return node_; }

  // What these add goes before the node, and they give its name.
  std::string add(const Ints& numbers);
  std::string add(const std::string& op_type, const std::vector<std::string>& inputs,
                  std::optional<std::int64_t> axis = {});
  /// That of a value's first axis, as i64[1].
  std::string first_size(const std::string& name);
  /// A shape with another size in one position.
  std::string with_size(const std::string& shape, std::int64_t position, const std::string& size);

  /// Replaces one of the node's inputs.
  void give(std::size_t slot, const std::string& name);
  void turn_into_reshape(const std::string& shape);

  /// The inputs that were replaced, which nothing may read any longer.
  const std::vector<std::string>& released() const { return released_; }

 private:
  void convert(const NodeProto& node);
  /// The node, as the model holds it.
  Proto& maker();
  std::string unused();

  Proto& model_;
  Scope& scope_;
  std::map<std::string, Proto*> makers_;  ///< Has every name; null unless an old node makes it.
  NodeProto node_;
  std::vector<std::string> released_;
  int added_ = 0;
};

}  // namespace spool::onnx
