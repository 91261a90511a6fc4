#include "compiler/expression_builder.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"

namespace spool::passes {

Graph lower_elementwise(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!node.op->scalar) return {};
    ExpressionBuilder builder;
    Step step{.op = *node.op->scalar, .dtype = node.types[0].dtype, .source = node.source};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& input = node.inputs[i];
      const std::optional<Scalar> number = ops::filling(input);
      // Any other size would go unchecked without the tensor.
      const bool is_immediate =
          number && (input.type().count() == 1 || input.sizes() == node.types[0].sizes());
      step.operands[i] =
          is_immediate
              ? builder.body.add(
                    {.op = ScalarOp::kConstant, .dtype = input.dtype(), .immediate = *number})
              : builder.read(input);
    }
    builder.body.results = {builder.body.add(step)};
    return ops::map(builder.body, builder.inputs, node.types[0].sizes());
  });
}

}  // namespace spool::passes
