#pragma once

#include "graph/rewrite.hpp"
#include "ops/control.hpp"

namespace spool {

/// The graph with every operation as it is in inference. It does not advance the random counter.
[[nodiscard]] inline Graph for_inference(const Graph& graph) {
  Graph result = run_throughout(graph, [](const Graph& each) {
    return rewrite(each, [](const Node& node) -> Replacement {
      return node.op->inference != nullptr ? node.op->inference(node) : Values{};
    });
  });
  std::erase_if(result.assignments,
                [](const NamedValue& to) { return to.name == ops::kRandomCalls; });
  return result;
}

}  // namespace spool
