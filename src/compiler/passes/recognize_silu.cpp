#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"

namespace spool::passes {

Graph recognize_silu(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (old.op->scalar != ScalarOp::kMul) return {};
    return patterns::either_order(
        old.result(), ScalarOp::kMul, [&](const Value& x, const Value& gate) {
          const bool fits =
              patterns::operand(gate, ScalarOp::kSigmoid) == x && readers.is_sole(gate);
          return fits ? silu(now[x]) : Value();
        });
  });
}

}  // namespace spool::passes
