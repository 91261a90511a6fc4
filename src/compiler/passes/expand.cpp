#include <algorithm>

#include "compiler/passes.hpp"

namespace spool::passes {
namespace {

/// An expansion may use other composites, so this goes on until none is left.
Graph expand_where(Graph graph, bool (*chosen)(const Op&)) {
  const auto expands = [&](const Node* node) {
    return node->op->expand != nullptr && node->op->primitive == nullptr && chosen(*node->op);
  };
  while (std::ranges::any_of(in_order(graph), expands)) {
    graph = rewrite(graph, [&](const Node& node) -> Replacement {
      return expands(&node) ? node.op->expand(node) : Values{};
    });
  }
  return graph;
}

}  // namespace

Graph expand(const Graph& graph) {
  return expand_where(graph, [](const Op&) { return true; });
}

Graph expand_for_autodiff(const Graph& graph) {
  return expand_where(graph, [](const Op& op) { return op.grad == nullptr; });
}

}  // namespace spool::passes
