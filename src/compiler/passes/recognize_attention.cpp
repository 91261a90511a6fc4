#include "compiler/causal_mask.hpp"
#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/products.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

using namespace patterns;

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
  if (!product.node().is(ops::kMatmul) || (scores.size() != 3 && scores.size() != 4)) return {};
  // A mask may have its own name for the number of keys. It cannot stretch a lone key unnoticed,
  // since there is a value for each.
  Sizes sizes = product.sizes();
  if (values.rank() > 1 && values.size(-2) == sizes.back()) sizes.back() = scores.back();
  if (sizes != scores) return {};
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
  const std::optional<Value> rest = bias ? without_causal_mask(bias, scores) : std::nullopt;
  options.causal = rest.has_value();
  const Value result =
      ops::attend(operands[0], operands[1], operands[2], rest.value_or(bias), options);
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

/// Whether the elements are in row-major order.
bool is_in_order(const SymbolicView& view) {
  const Sizes dense = SymbolicView::dense(view.sizes).strides;
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.sizes[axis] != 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

/// Without transpositions that undo each other across a reshape, as PyTorch's exporter leaves them.
Value straightened(const Value& x) {
  Nodes views;
  Value base = x;
  for (; base.node().is(ops::kTranspose) || base.node().is(ops::kReshape);
       base = Value(base.node().inputs[0])) {
    views.push_back(&base.node());
  }
  if (std::ranges::count(views, &ops::kTranspose, &Node::op) != 2) return x;
  std::optional<SymbolicView> view = SymbolicView::dense(base.sizes());
  for (auto each = views.rbegin(); view && each != views.rend(); ++each)
    view = (*each)->op->view(**each, *view);
  return view && is_in_order(*view) ? reshape(base, x.sizes()) : x;
}

/// x, if the value is x with each head repeated. Both are [batch, head, position, feature].
Value before_repeats(const Value& merged) {
  if (!merged.node().is(ops::kReshape)) return {};
  const Value& runs = merged.node().inputs[0];
  if (!runs.node().is(ops::kBroadcast) || runs.rank() != 5) return {};
  const Value& each = runs.node().inputs[0];
  const Sizes sizes{merged.size(0), runs.size(1), merged.size(2), merged.size(3)};
  const bool matches = each.sizes() == Sizes{sizes[0], sizes[1], 1, sizes[2], sizes[3]} &&
                       merged.size(1) == runs.size(1) * runs.size(2);
  if (!matches) return {};
  const bool is_spared = each.node().is(ops::kReshape) && each.node().inputs[0].sizes() == sizes;
  return is_spared ? each.node().inputs[0] : reshape(each, sizes);
}

/// Has attention read its keys and values where they are, since it lets several heads of the
/// queries share one of theirs.
Replacement read_directly(const Node& node) {
  if (node.op->primitive != &primitives::kAttention) return {};
  const Ints swap{0, 2, 1, 3};
  const Values given{transpose(node.inputs[1], swap), transpose(node.inputs[2], swap)};
  Values direct{straightened(given[0]), straightened(given[1])};
  const Values shared{before_repeats(direct[0]), before_repeats(direct[1])};
  if (shared[0] && shared[1] && shared[0].size(1) == shared[1].size(1)) direct = shared;
  if (direct == given) return {};
  Values inputs = node.inputs;
  inputs[1] = transpose(direct[0], swap);
  inputs[2] = transpose(direct[1], swap);
  return remake(node, inputs).node().results();
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  const Graph fused = rewrite(graph, [](const Node& node) -> Replacement {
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
  return rewrite(fused, read_directly);
}

}  // namespace spool::passes
