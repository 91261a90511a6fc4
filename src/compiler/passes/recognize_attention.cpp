#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/products.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// The value without the constant factors around it, which go to `scale`.
Value unscaled(Value value, double& scale) {
  for (double factor = scale;; scale = factor) {
    const Value inner = patterns::scaled(value, factor);
    if (!inner || inner.sizes() != value.sizes()) return value;
    value = inner;
  }
}

/// The attention whose scores are `logits`, with an optional bias, if they are scaled products of
/// queries and keys for the same batch and heads as `values`.
Value attend(const Value& logits, const Value& bias, const Value& values, const Sizes& scores) {
  double scale = 1;
  const Value product = unscaled(logits, scale);
  if (!product.node().is(ops::kMatmul) || product.sizes() != scores) return {};
  const Value queries = unscaled(product.node().inputs[0], scale);
  const Value keys = ops::transpose_matrices(unscaled(product.node().inputs[1], scale));
  for (const Value& operand : {queries, keys, values}) {
    if (operand.rank() != 4 || operand.size(0) != scores[0] || operand.size(1) != scores[1])
      return {};
  }
  return attention(queries, keys, values, bias, scale);
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!node.is(ops::kMatmul)) return {};
    const Node& weights = node.inputs[0].node();
    if (!weights.is(ops::kSoftmax) || weights.attributes.flag("log")) return {};
    const Value& scores = weights.inputs[0];
    const auto match = [&](const Value& logits, const Value& bias) {
      return attend(logits, bias, node.inputs[1], scores.sizes());
    };
    return ops::is(scores, ScalarOp::kAdd) ? patterns::either_order(scores, ScalarOp::kAdd, match)
                                           : match(scores, {});
  });
}

}  // namespace spool::passes
