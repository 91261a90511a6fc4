#include <algorithm>
#include <unordered_set>

#include "compiler/expression_builder.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"

namespace spool::passes {

Graph fuse_epilogues(const Graph& graph) {
  const Readers readers(graph);
  // A map overwrites the global that it updates, where a product would need a second copy.
  std::unordered_set<const Node*> updates;
  for (const auto& [name, value] : graph.assignments) {
    for (const Value& input : value.node().inputs) {
      if (input.node().is(kGlobal) && input.name() == name) updates.insert(&value.node());
    }
  }
  return Rewriter().run(graph, [&](const Node& map, const Rewriter& now) -> Replacement {
    if (updates.contains(&map)) return {};
    // A product's own arguments are its padding or its width, so an epilogue can read none.
    if (!map.is(ops::kMap) || map.types.size() != 1 || map.arguments.size() != map.types[0].rank())
      return {};
    // Its result overwrites the product, so it must be as wide.
    const auto found = std::ranges::find_if(map.inputs, [&](const Value& input) {
      return ops::can_take_epilogue(input.node()) && readers.is_sole(input) &&
             byte_size(input.dtype()) == byte_size(map.types[0].dtype) &&
             input.sizes() == map.types[0].sizes();
    });
    if (found == map.inputs.end()) return {};

    ExpressionBuilder builder;
    builder.read(now[*found]);
    builder.body.results =
        builder.append(map, [&](const Value& input) { return builder.read(now[input]); });
    const Node& product = now[*found].node();
    Values inputs = product.inputs;
    inputs.insert(inputs.end(), builder.inputs.begin() + 1, builder.inputs.end());
    const SourceScope scope(product.source);
    return make(*product.op, inputs, product.attributes.with("epilogue", builder.body),
                product.arguments);
  });
}

}  // namespace spool::passes
