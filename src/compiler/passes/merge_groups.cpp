#include "compiler/passes.hpp"
#include "ops/products.hpp"
#include "primitives/matmul.hpp"

namespace spool::passes {
namespace {

using primitives::kPanel;

/// Weights whose every `members` groups are one, with zeros where a channel meets the outputs of
/// another member. Constant folding does the work.
Value block_diagonal(const Value& weights, std::int64_t members) {
  const std::int64_t outputs = weights.size(-1).value();
  std::vector<std::uint8_t> is_own;
  for (std::int64_t member = 0; member < members; ++member) {
    for (std::int64_t output = 0; output < outputs; ++output)
      is_own.push_back(output % kPanel * members / kPanel == member ? 1 : 0);
  }
  const Value mask = cast(constant(view(is_own, {members, 1, outputs})), DType::kBool);
  Sizes sizes = weights.sizes();
  sizes[sizes.size() - 2] = weights.size(-2) * members;
  return reshape(where(mask, expand_dims(weights, {-3}), 0), sizes).named(weights.name());
}

}  // namespace

Graph merge_groups(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!node.is(ops::kConv) || node.is_constant || !node.inputs[1].node().is_constant) return {};
    const Value& weights = node.inputs[1];
    const std::int64_t groups = node.attributes.integer("groups");
    const std::int64_t outputs = weights.size(-1).value() / groups;
    const bool is_depthwise = outputs == 1 && weights.size(-2) == 1;
    if (is_depthwise || outputs == 0 || outputs == kPanel || kPanel % outputs != 0) return {};
    const std::int64_t members = kPanel / outputs;
    if (groups % members != 0) return {};
    return make(ops::kConv, {node.inputs[0], block_diagonal(weights, members)},
                node.attributes.with("groups", groups / members), node.arguments);
  });
}

}  // namespace spool::passes
