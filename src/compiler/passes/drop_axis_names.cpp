#include "compiler/passes.hpp"

namespace spool::passes {

Graph drop_axis_names(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!node.is(kInput)) return {};
    return input(node.names[0], Type::with_sizes(node.types[0].dtype, node.types[0].sizes()));
  });
}

}  // namespace spool::passes
