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
    // x × factor + shift, if x is a product with or without a bias. The shift may be none.
    const auto fold = [&](const Value& x, const auto& make_affine) {
      const auto into = [&](const Value& product, const Value& bias) {
        if (!is_foldable(product) || (bias && !is_constant(bias)) ||
            product.sizes() != old.types[0].sizes()) {
          return Value();
        }
        const auto [factor, shift] = make_affine();
        const Value y = scaled(product, factor);
        if (!bias) return shift ? y + shift : y;
        return y + (shift ? now[bias] * factor + shift : now[bias] * factor);
      };
      if (!readers.is_sole(x)) return Value();
      return ops::is(x, ScalarOp::kAdd) ? patterns::either_order(x, ScalarOp::kAdd, into)
                                        : into(x, {});
    };

    if (old.is(ops::kBatchNorm) &&
        std::all_of(old.inputs.begin() + 1, old.inputs.end(), is_constant)) {
      return fold(old.inputs[0], [&] { return ops::batch_norm_affine(now.rebuilt(old).node()); });
    }
    // Narrow weights might not hold the factor, and one for all channels is free as it is.
    return patterns::either_order(
        old.result(), ScalarOp::kMul, [&](const Value& x, const Value& factor) {
          if (!is_constant(factor) || factor.rank() == 0 || factor.size(-1) == 1 ||
              factor.type().count() != factor.size(-1) ||
              (x.dtype() != DType::kF32 && !x.node().is(ops::kConv))) {
            return Value();
          }
          return fold(x, [&] { return ops::Affine{flatten(now[factor]), {}}; });
        });
  });
}

}  // namespace spool::passes
