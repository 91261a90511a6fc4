#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/products.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

using enum ScalarOp;
using namespace patterns;  // NOLINT(google-build-using-namespace)

/// The value without the constant factors around it, which go to `scale`.
Value unscaled(Value value, double& scale) {
  for (double factor = scale;; scale = factor) {
    const Value inner = scaled(value, factor);
    if (!inner || inner.sizes() != value.sizes()) return value;
    value = inner;
  }
}

/// The attention whose scores are `logits`, with an optional bias, if they are scaled products of
/// queries and keys for the same batch and heads as `values`.
Value attend(const Value& logits, const Value& bias, const Value& values, const Sizes& scores,
             ops::AttendOptions options) {
  if (bias && ops::is(logits, kAdd)) {  // Two biases, as for positions and padding, become one.
    for (const std::size_t side : {0, 1}) {
      const Value& inner = logits.node().inputs[side];
      if (ops::is(inner, kAdd)) continue;
      const Value found =
          attend(inner, logits.node().inputs[1 - side] + bias, values, scores, options);
      if (found) return found;
    }
  }
  const Value product = unscaled(logits, options.scale);
  if (!product.node().is(ops::kMatmul) || product.sizes() != scores) return {};
  if (scores.size() != 3 && scores.size() != 4) return {};
  Values operands{unscaled(product.node().inputs[0], options.scale),
                  ops::transpose_matrices(unscaled(product.node().inputs[1], options.scale)),
                  values};
  for (Value& each : operands) {
    if (each.rank() != scores.size() || each.dtype() != values.dtype() ||
        each.size(0) != scores[0] || each.size(-3) != scores[scores.size() - 3]) {
      return {};
    }
    each = ops::with_rank(each, 4);
  }
  const Value result = ops::attend(operands[0], operands[1], operands[2], bias, options);
  return scores.size() == 4 ? result : squeeze(result, {0});
}

/// x, if the value is x with zeros for NaN.
Value without_nan(const Value& value) {
  Value x = operand(value, kSelect, 2);
  const Value is_number = operand(operand(value, kSelect), kNot);
  const bool matches =
      is_number && operand(is_number, kEqual) == x && operand(is_number, kEqual, 1) == x &&
      ops::is_filled_with(operand(value, kSelect, 1), 0) && value.sizes() == x.sizes();
  return matches ? x : Value();
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!node.is(ops::kMatmul)) return {};
    const Value guarded = without_nan(uncast(node.inputs[0]));
    const Value weights = uncast(guarded ? guarded : node.inputs[0]);
    if (!weights.node().is(ops::kSoftmax) || weights.node().attributes.flag("log")) return {};
    const Value scores = uncast(weights.node().inputs[0]);
    if (byte_size(weights.dtype()) < byte_size(scores.dtype()))
      return {};  // A rounding was asked for.
    const auto match = [&](const Value& logits, const Value& bias) {
      return attend(logits, bias, node.inputs[1], scores.sizes(),
                    {.zero_nan_rows = static_cast<bool>(guarded)});
    };
    return ops::is(scores, kAdd) ? either_order(scores, kAdd, match) : match(scores, {});
  });
}

}  // namespace spool::passes
