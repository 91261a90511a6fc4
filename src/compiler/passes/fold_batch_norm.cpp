#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/normalization.hpp"
#include "ops/products.hpp"

namespace spool::passes {

Graph fold_batch_norm(const Graph& graph) {
  const Readers readers(graph);
  const auto is_constant = [](const Value& value) { return value.node().is_constant; };
  const auto is_foldable = [&](const Value& value) {
    return ops::is_bare_product(value.node()) && is_constant(value.node().inputs[1]) &&
           readers.is_sole(value);
  };

  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    const auto scaled = [&](const Value& product, const Value& factor) {
      const Node& producer = now[product].node();
      const SourceScope scope(producer.source);
      const Value& weights = producer.inputs[1];
      return remake(producer,
                    {producer.inputs[0], named_after(weights * factor, weights, form::kScaled)});
    };
    if (ops::is(old.result(), ScalarOp::kMul)) {
      return patterns::either_order(
          old.result(), ScalarOp::kMul, [&](const Value& y, const Value& factor) {
            const bool fits = y.node().is(ops::kConv) && is_foldable(y) && is_constant(factor) &&
                              factor.rank() > 0 && factor.type().count() == factor.size(-1) &&
                              y.sizes() == old.types[0].sizes();
            return fits ? scaled(y, now[factor]) : Value();
          });
    }
    if (!old.is(ops::kBatchNorm) || !readers.is_sole(old.inputs[0]) ||
        !std::all_of(old.inputs.begin() + 1, old.inputs.end(), is_constant)) {
      return {};
    }
    const auto fold = [&](const Value& product, const Value& bias) {
      if (!is_foldable(product) || (bias && !is_constant(bias)) ||
          product.sizes() != old.types[0].sizes()) {
        return Value();
      }
      const auto [factor, shift] = ops::batch_norm_affine(now.rebuilt(old).node());
      return scaled(product, factor) + (bias ? now[bias] * factor + shift : shift);
    };
    const Value& x = old.inputs[0];
    return ops::is(x, ScalarOp::kAdd) ? patterns::either_order(x, ScalarOp::kAdd, fold)
                                      : fold(x, {});
  });
}

}  // namespace spool::passes
