#include "compiler/loop_parts.hpp"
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

bool is_unpacked_product(const Node& node) {
  return ops::is_bare_product(node) && !node.attributes.has("packed");
}

Value on_panels(const Node& product, const Value& panels) {
  return make(*product.op, {product.inputs[0], panels},
              product.attributes.with("packed", product.inputs[1].size(-1).value()),
              product.arguments);
}

/// The loop, with the matrices that it captures and multiplies by packed before it.
Replacement with_packed_captures(const Node& node) {
  // The panels are a second copy, for as long as the loop runs. This many elements may have one.
  std::int64_t room = std::int64_t{1} << 24;
  LoopParts loop(node);
  std::unordered_map<Value, Value> packed;
  const Graph body = rewrite(Graph(loop.body), [&](const Node& inner) -> Replacement {
    if (!inner.is(ops::kMatmul) || !is_unpacked_product(inner)) return {};
    const Value weights = loop.captured(inner.inputs[1]);
    if (!weights || weights.rank() != 2 || weights.dtype() != DType::kF32 ||
        !weights.type().is_static()) {
      return {};
    }
    if (!packed.contains(weights)) {
      if (weights.type().count().value() > room) return {};
      room -= weights.type().count().value();
      packed[weights] = loop.capture(panels_of(weights));
    }
    return on_panels(inner, packed[weights]);
  });
  if (packed.empty()) return {};
  loop.body.outputs = body.outputs;
  loop.body.sizes = body.sizes;
  return std::move(loop).rebuilt();
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  std::unordered_map<Value, Value> packed;  // Weights that products share stay shared.
  return rewrite(graph, [&](const Node& node) -> Replacement {
    if (is_loop(node)) return with_packed_captures(node);
    if (!is_unpacked_product(node) || !gains_from_panels(node)) return {};
    const Value& weights = node.inputs[1];
    if (!packed.contains(weights)) packed[weights] = panels_of(weights);
    return on_panels(node, packed[weights]);
  });
}

}  // namespace spool::passes
