// Which of a model's weights train, and how they are stored while they do.
#pragma once

#include <spool/ops.hpp>

#include <map>

#include "graph/node.hpp"
#include "onnx/weight_notes.hpp"

namespace spool::train {

/// The names that the graph gives the axes of each weight, where it first gives them any.
std::map<std::string, Names> axes_of_weights(const Graph& graph);

/// Turns the trainable weights into globals, and the running statistics that training updates.
/// Returns the names of the former, in the order of their use. Those that a body reads are lifted
/// out. What seems to be a constant, or is noted as one, trains only if a pattern is its name.
std::vector<std::string> make_globals(Graph& graph, const std::vector<std::string>& patterns,
                                      const onnx::WeightNotes& notes);

struct Parameter {
  Value stored;  ///< A global.
  Ints order;    ///< The transposition from that to the model's own layout.

  /// The stored tensor, or its gradient, as the model has it.
  NamedValue in_model_layout(const Value& value) const {
    return {stored.name(), transpose(value, order)};
  }
};

/// Stores each parameter that is only ever read through one transposition already transposed, so
/// that no step has to do it. Gives every global, by name.
std::map<std::string, Parameter> store_parameters(Graph& graph);

/// Has another function read `parameters` in the place of its weights of those names. Refuses one
/// that does not start as the weight of that name in `model`.
[[nodiscard]] Graph sharing_weights(const Graph& function, const Graph& model,
                                    const std::map<std::string, Parameter>& parameters);

/// The assignments that keep the running statistics up to date.
std::vector<NamedValue> statistics_updates(const Graph& graph);

}  // namespace spool::train
