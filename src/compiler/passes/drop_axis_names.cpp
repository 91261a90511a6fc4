#include "compiler/passes.hpp"
#include "ops/axes.hpp"

namespace spool::passes {

Graph drop_axis_names(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (node.is(ops::kRename)) return node.inputs[0];
    if (!node.is(kInput)) return {};
    Type type = node.types[0];
    for (Axis& axis : type.axes) axis.name.clear();
    return parameter("", type);
  });
}

}  // namespace spool::passes
