#include "compiler/passes.hpp"
#include "core/memory.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "primitives/matmul.hpp"

namespace spool::passes {
namespace {

using primitives::kPanel;

/// [..., N] as [ceil(N / 16), ..., 16]. It is only written here; constant folding does the work.
Value panels_of(const Value& weights) {
  const std::int64_t columns = weights.size(-1).value();
  const Sizes none(weights.rank(), 0);
  Sizes after = none;
  after.back() = round_up(columns, kPanel) - columns;
  Sizes sizes = weights.sizes();
  sizes.back() = ceil_div(columns, kPanel);
  sizes.emplace_back(kPanel);
  return named_after(ops::move_axis(reshape(pad(weights, none, after), sizes), -2, 0), weights,
                     form::kPacked);
}

bool gains_from_panels(const Node& product) {
  const Value& weights = product.inputs[1];
  if (!weights.node().is_constant || product.is_constant || weights.dtype() != DType::kF32)
    return false;
  if (product.is(ops::kMatmul)) return weights.rank() == 2;
  // No panel may hold the outputs of two groups.
  const std::int64_t groups = product.attributes.integer("groups");
  return groups == 1 || weights.size(-1).value() / groups % kPanel == 0;
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  std::unordered_map<Value, Value> packed;  // Weights that products share stay shared.
  return rewrite(graph, [&](const Node& node) -> Replacement {
    if (!ops::is_bare_product(node) || node.attributes.has("packed") || !gains_from_panels(node))
      return {};
    const Value& weights = node.inputs[1];
    if (!packed.contains(weights)) packed[weights] = panels_of(weights);
    return make(*node.op, {node.inputs[0], packed[weights]},
                node.attributes.with("packed", weights.size(-1).value()), node.arguments);
  });
}

}  // namespace spool::passes
