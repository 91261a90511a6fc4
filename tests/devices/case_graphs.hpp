#pragma once

#include "devices/cases.hpp"

namespace spool::testing {

inline Graph forward_graph(const Case& row, std::string_view floats) {
  Graph graph;
  for (std::string type : row.inputs) {
    if (type.starts_with("float")) type.replace(0, 5, floats);
    graph.inputs.push_back(input("x" + std::to_string(graph.inputs.size()), type));
  }
  graph.outputs = {{"y", row.build(graph.inputs)}};
  return graph;
}

/// The row's result under uneven weights, and the gradient of its sum for each "float".
inline Graph with_gradients(const Case& row, std::string_view floats) {
  Graph graph = forward_graph(row, floats);
  Values varied;
  for (std::size_t i = 0; i < row.inputs.size(); ++i) {
    if (row.inputs[i].starts_with("float")) varied.push_back(graph.inputs[i]);
  }
  if (varied.empty()) return graph;
  const Value y = flatten(graph.outputs[0].value);
  const Value ramp = iota(y.type(), 0) * 0.375;
  graph.outputs[0].value = y * (ramp - floor(ramp) + 0.25);
  const Values gradients = grad(sum(graph.outputs[0].value), varied);
  for (std::size_t i = 0; i < varied.size(); ++i)
    graph.outputs.push_back({varied[i].name(), gradients[i]});
  return graph;
}

}  // namespace spool::testing
