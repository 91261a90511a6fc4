#include <algorithm>

#include "compiler/passes.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// The transposed input whose layout the node should keep: one that is as large as any.
const Node* leading_transpose(const Node& node) {
  for (const Value& input : node.inputs) {
    const bool is_broadcast = node.op->scalar && input.sizes() != node.types[0].sizes();
    if (input.node().is(ops::kTranspose) && !input.node().is_constant && !is_broadcast)
      return &input.node();
  }
  return nullptr;
}

}  // namespace

Graph sink_transposes(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (node.is(ops::kTranspose))
      return transpose(node.inputs[0], node.attributes.integers("order"));
    if (node.op->transposed == nullptr || node.types.size() != 1) return {};
    const Node* leader = leading_transpose(node);
    if (leader == nullptr) return {};

    const Ints& order = leader->attributes.integers("order");
    Values inputs = node.inputs;
    for (Value& input : inputs) {
      if (input.rank() > 0)
        input = transpose(ops::with_rank(input, order.size()), ops::inverse(order));
    }
    return transpose(node.op->transposed(node, inputs, order).named(node.names[0]), order);
  });
}

}  // namespace spool::passes
