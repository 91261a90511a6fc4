#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"

namespace spool::passes {
namespace {

using namespace patterns;

bool is_max_pooling(const Node* node, const Primitive& primitive) {
  return node != nullptr && node->op->primitive == &primitive &&
         node->attributes.text("pooling") == "max";
}

}  // namespace

Graph mask_before_unpooling(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    // ReLU's gradient is select(y <= 0, 0, dy).
    if (old.op->scalar != kSelect) return {};
    const Value& dy = old.inputs[2];
    const Node& unpooling = dy.node();
    if (!is_max_pooling(&unpooling, primitives::kPoolGrad) || !readers.is_sole(dy)) return {};
    const Value& y = unpooling.inputs[0];
    if (operand(old.inputs[0], kLessEqual) != y || old.types[0] != dy.type() ||
        !ops::is_filled_with(operand(old.inputs[0], kLessEqual, 1), 0) ||
        !ops::is_filled_with(old.inputs[1], 0)) {
      return {};
    }
    const auto candidates = readers.of(y);
    const auto pool = std::ranges::find_if(candidates, [&](const Node* reader) {
      return is_max_pooling(reader, primitives::kPool) &&
             reader->attributes == unpooling.attributes && reader->arguments == unpooling.arguments;
    });
    if (pool == candidates.end()) return {};

    // Only a window's greatest element gets a gradient, and the pool holds just those. It is made
    // again, as the rewriter may not have reached it; `simplify` merges the two.
    const Value pooled = [&] {
      const SourceScope scope(**pool);
      return named_after(remake(**pool, {now[y]}), (*pool)->result());
    }();
    const Value masked = where(less_equal(pooled, 0), 0, now[unpooling.inputs[1]]);
    const SourceScope scope(unpooling);
    return remake(unpooling, {now[y], masked});
  });
}

}  // namespace spool::passes
