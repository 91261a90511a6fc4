#include <algorithm>
#include <unordered_set>

#include "compiler/loop_parts.hpp"
#include "compiler/passes.hpp"
#include "ops/operands.hpp"

namespace spool::passes {
namespace {

/// Whether no call can fail in the node: its sizes were checked when it was made, and it reads no
/// indices or labels.
bool is_infallible(const Node& node) {
  const auto is_harmless = [&](const Value& input) {
    return input.type().is_static() && (node.op->primitive == nullptr || is_float(input.dtype()));
  };
  return std::ranges::all_of(node.inputs, is_harmless) &&
         std::ranges::all_of(node.arguments, &Size::is_constant);
}

/// Whether it is arithmetic on operands that are all smaller than its result. Fused into its
/// reader, that is never stored.
bool is_outer_product(const Node& node) {
  return ops::is_elementwise(*node.op) && std::ranges::none_of(node.inputs, [&](const Value& x) {
           return x.sizes() == node.types[0].sizes();
         });
}

Replacement hoist(const Node& node) {
  LoopParts loop(node);
  std::unordered_set<const Node*> pinned;  // Sizes and kept values belong to an iteration.
  for (const auto& [symbol, value] : loop.body.sizes) pinned.insert(&value.node());

  std::unordered_map<Value, Value> hoisted;  // Each to the input that stands for it.
  const auto outside = [&](const Value& value) {
    if (value.node().is_constant) return value;
    return loop.captured(hoisted.contains(value) ? hoisted.at(value) : value);
  };
  for (const Node* inner : in_order(loop.body)) {
    if (inner->has_own_types() || inner->is_constant || pinned.contains(inner)) continue;
    Values inputs;
    for (const Value& input : inner->inputs) inputs.push_back(outside(input));
    if (inputs.empty() || !std::ranges::all_of(inputs, &Value::operator bool) ||
        is_outer_product(*inner) ||
        !(loop.is_entered() ? loop.has_outer_sizes(*inner) : is_infallible(*inner))) {
      continue;
    }
    const SourceScope scope(*inner);
    for (const Value& result : remake(*inner, std::move(inputs)).node().results()) {
      const Value old = inner->result(result.index());
      hoisted[old] = loop.capture(named_after(result, old));
    }
  }
  if (hoisted.empty()) return {};
  loop.body = replace(std::move(loop.body), std::move(hoisted));
  return std::move(loop).rebuilt();
}

}  // namespace

Graph hoist_invariants(const Graph& graph) {
  return rewrite(graph,
                 [](const Node& node) { return is_loop(node) ? hoist(node) : Replacement(); });
}

}  // namespace spool::passes
