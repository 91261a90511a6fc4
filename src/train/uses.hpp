// How a model uses its values, and which of its weights a user's patterns mean.
#pragma once

#include "graph/rewrite.hpp"
#include "onnx/weight_notes.hpp"

namespace spool::train {

/// One input of one node.
struct Use {
  Value value;
  const Node* reader;  ///< Null if the value is a result of the model or of a body.
  std::size_t input;

  bool is(const Op& op) const { return reader != nullptr && reader->is(op); }
  bool is(ScalarOp op) const { return reader != nullptr && reader->op->scalar == op; }
  /// The other input of a reader that has two.
  const Value& partner() const { return reader->inputs[1 - input]; }
};

/// Whether the node only arranges the elements of its first input, or casts floats to floats.
bool passes_on(const Node& node);
/// The value beneath all such nodes.
Value origin(Value value);

/// The uses of the values of a graph and of its bodies. The graph must outlive it.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Each once, after its inputs.
  const Nodes& nodes() const { return nodes_; }
  /// Those of them that are weights, and hold floats.
  const Nodes& weights() const { return weights_; }

  /// Where a value ends up, past the readers that it goes `through`, and inside bodies.
  std::vector<Use> of(const Value& value, bool (*through)(const Node&) = passes_on) const;

 private:
  Nodes nodes_;
  Nodes weights_;
  std::unordered_map<Value, std::vector<Use>> direct_;
};

/// Those `candidates` that a `Pattern` fits: by their names, here or in their module, or those of
/// the nodes that read them. Refuses one that fits none, with the nearest names. `excuse` says why
/// another weight is no candidate: "is a mask".
Nodes matching(const std::vector<std::string>& patterns, const Nodes& candidates, const Uses& uses,
               const onnx::WeightNotes& notes,
               const std::function<std::string(const Node&)>& excuse);

/// The graph with the weights that are `chosen` replaced. Those that a body reads are lifted out.
[[nodiscard]] Graph replace_weights(const Graph& graph,
                                    const std::function<bool(const Node&)>& chosen,
                                    const std::function<Value(const Node&)>& replacement);

}  // namespace spool::train
