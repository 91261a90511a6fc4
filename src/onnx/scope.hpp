#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/keep.hpp"
#include "onnx/known_sizes.hpp"
#include "onnx/model.hpp"
#include "onnx/problems.hpp"

namespace spool::onnx {

/// What all the graphs of one model share while it is imported.
struct Context {
  /// What a refusal for too many nodes calls the model.
  static constexpr std::string_view kInlined = "with its functions and graphs written out, it";

  /// Each node, inner graph and part of a split counts, as often as it is converted.
  void count_nodes(std::uint64_t count);
  /// For a constant that a converter is about to make, and that the file does not hold as it is.
  void count_constant(DType dtype, const Shape& shape);

  const Model& model;
  KeepList keep{};
  /// Those values of it that can be outputs, in the model's order.
  std::vector<NamedValue> kept{};
  KnownSizes known{};
  Problems problems{};
  /// The bodies of the loops that turned out to depend on their condition.
  std::set<const GraphProto*> conditional_loops{};
  std::uint64_t nodes = 0;
  std::uint64_t constant_bytes = 0;
  std::uint64_t bytes_before = Node::bytes_made();
  bool has_passed_limit = false;
};

/// The named values of one graph or function, and the conversion of its nodes. A node that fails
/// is noted as a problem, what depends on it is skipped, and the rest is still converted.
class Scope {
 public:
  /// Thrown for a value that a problem has kept from being made. It needs no report of its own.
  struct Skipped {};

  /// Of the model's main graph.
  explicit Scope(Context& shared);

  void define(const std::string& name, const Value& value);
  /// Stands for a value that could not be made.
  void skip(const std::string& name) { skipped_.insert(name); }
  /// No value for "", or for an optional that is absent. Refuses a name that nothing has defined.
  Value find(const std::string& name);
  /// Converts the nodes, and gives the outputs. An optional that is absent is no value.
  Values run(const GraphProto& graph);

  /// Keeps those inputs and initialisers of the main graph that are asked for by name.
  void keep_given();

  /// As `run`, for a graph that is an attribute of a node here.
  Values run_inner(const GraphProto& graph, const Values& arguments);

  /// The attribute, with a reference to one of the function's resolved; null if that is left out.
  const AttributeData* resolve(const AttributeData& data) const;

  Context& context;

 private:
  Scope(Scope& parent, bool sees_parent);

  void convert(const NodeProto& node);
  /// Has the value computed at this point, under this name, whatever else reads it.
  void keep(const std::string& name, const Value& value);
  Values call_function(const FunctionProto& function, const NodeProto& node, const Values& inputs);
  bool is_merged_weight(const NodeProto& node, const Values& inputs) const;

  Scope* outer_ = nullptr;  ///< Where to look for a name that is not here.
  std::size_t depth_ = 0;
  bool is_in_body_ = false;  ///< Of a branch or a loop.
  std::int64_t opset_;
  std::string prefix_;       ///< Of the names of a function's nodes.
  AttributeMap attributes_;  ///< Of the function that this is in.
  std::vector<const FunctionProto*> callers_;
  std::unordered_map<std::string, const Initializer*> initializers_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_set<std::string> skipped_;
};

}  // namespace spool::onnx
