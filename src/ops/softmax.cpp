// Softmax, and the primitives of attention.
#include "ops/softmax.hpp"

#include <spool/ops/products.hpp>

#include <algorithm>

#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"
#include "primitives/softmax.hpp"

namespace spool {
namespace {

Value row_sums(const Value& x) { return sum(x, Ints{-1}, true); }

Value softmax_gradient(const Value& y, const Value& dy) { return y * (dy - row_sums(dy * y)); }

Values grad_of_softmax(const Backward& b) {
  if (b.node.attributes.flag("log")) return {b.dy() - exp(b.output()) * row_sums(b.dy())};
  return {softmax_gradient(b.output(), b.dy())};
}

Value softmax_along(const Value& x, const AxisRef& axis, Attributes attributes) {
  const std::int64_t along = ops::position(x, axis);
  const Value rows = ops::move_axis(ops::bare(x), along, -1);
  const Value y = make(ops::kSoftmax, {rows}, std::move(attributes));
  return ops::named_like(ops::move_axis(y, -1, along), x);
}

/// Between the user's [batch, head, position, feature] and the primitive's order, either way.
Value swap_heads(const Value& x) {
  const Ints order{0, 2, 1, 3};
  return named_after(transpose(x, order), x, form::transposed(order));
}

/// x as [batch, head, run, position, feature], with as many heads as `keys`.
Value by_shared_head(const Value& x, const Value& keys) {
  return reshape(x, {x.size(0), keys.size(1), x.size(1) / keys.size(1), x.size(2), x.size(3)});
}

/// Keys or values with a head for each of q's.
Value repeat_heads(const Value& x, const Value& q) {
  if (x.size(1) == q.size(1)) return x;
  const Value runs = broadcast_to(
      expand_dims(x, {2}), {x.size(0), x.size(1), q.size(1) / x.size(1), x.size(2), x.size(3)});
  return reshape(runs, {x.size(0), q.size(1), x.size(2), x.size(3)});
}

/// The gradients of q, k, v and the scores, as plain graph, from the inputs of `attention_grad`. It
/// holds two copies of all the scores.
Values attention_gradients(const Values& inputs, const Attributes& attributes) {
  using ops::transpose_matrices;
  const Value keys = swap_heads(inputs[1]);
  const Value q = swap_heads(inputs[0]);
  const Value k = repeat_heads(keys, q);
  const Value v = repeat_heads(swap_heads(inputs[2]), q);
  const Value dy = swap_heads(inputs[3]);
  const double scale = attributes.real("scale");
  Value bias = inputs.size() > primitives::kBiasOfGradient ? inputs.back() : Value();
  if (attributes.flag("causal")) bias = ops::causal_bias(bias, q, k);

  const Value scaled = matmul(q, transpose_matrices(k)) * scale;
  const Value scores = bias ? scaled + bias : scaled;
  Value weights = softmax(scores);
  if (attributes.flag("zero_masked_rows"))
    weights = where(equal(amax(scores, Ints{-1}, true), -ops::kInfinite), 0, weights);
  if (attributes.flag("zero_nan_rows")) weights = where(equal(weights, weights), weights, 0);
  const auto per_head = [&](const Value& gradient) {
    return swap_heads(keys.size(1) == q.size(1) ? gradient
                                                : sum(by_shared_head(gradient, keys), Ints{2}));
  };
  const Value d_scores = softmax_gradient(weights, matmul(dy, transpose_matrices(v)));
  return {swap_heads(matmul(d_scores, k) * scale),
          per_head(matmul(transpose_matrices(d_scores), q) * scale),
          per_head(matmul(transpose_matrices(weights), dy)), d_scores};
}

const Op kAttentionGrad{.name = "attention_grad",
                        .primitive = &primitives::kAttentionGrad,
                        .expand =
                            [](const Node& node) {
                              Values gradients = attention_gradients(node.inputs, node.attributes);
                              gradients.pop_back();
                              return gradients;
                            },
                        .is_summed_in_f32 = true};

/// The weights are computed again, so the forward pass need not keep them.
Values grad_of_attention(const Backward& b) {
  using primitives::kBias;
  Values inputs = b.node.inputs;
  inputs.insert(inputs.begin() + kBias, b.dy());
  if (b.wanted.size() <= kBias || !b.wanted[kBias]) {
    std::ranges::transform(inputs, inputs.begin(), ops::widened);
    return make(kAttentionGrad, inputs, b.node.attributes).node().results();
  }
  Values gradients = attention_gradients(inputs, b.node.attributes);
  gradients[kBias] = ops::sum_to(gradients[kBias], b.input(kBias).sizes());
  return gradients;
}

const Op kAttention{.name = "attention",
                    .primitive = &primitives::kAttention,
                    .grad = grad_of_attention,
                    .is_summed_in_f32 = true};

}  // namespace

const Op ops::kSoftmax{.name = "softmax",
                       .primitive = &primitives::kSoftmax,
                       .grad = grad_of_softmax,
                       .is_summed_in_f32 = true};

Value softmax(const Value& x, const AxisRef& axis) {
  return ops::written("softmax", {x}, [&] { return softmax_along(x, axis, {}); });
}

Value log_softmax(const Value& x, const AxisRef& axis) {
  return ops::written("log_softmax", {x}, [&] {
    return softmax_along(x, axis, {{"log", std::int64_t{1}}});
  });
}

Value ops::causal_bias(const Value& bias, const Value& q, const Value& k) {
  const Value own = expand_dims(indices_up_to(q.size(-2)), 1) + as_tensor(k.size(-2) - q.size(-2));
  return where(less_equal(indices_up_to(k.size(-2)), own), bias ? bias : scalar(q.dtype(), 0),
               -ops::kInfinite);
}

Value ops::attend(const Value& q, const Value& k, const Value& v, const Value& bias,
                  const AttendOptions& options) {
  Values inputs;
  for (const Value& operand : {q, k, v}) {
    SourceScope::check("attention", [&] {
      if (operand.rank() != 4)
        fail("it takes [batch, head, position, feature], not {}", operand.type());
    });
    inputs.push_back(swap_heads(operand));
  }
  if (bias) inputs.push_back(bias);
  Attributes attributes{{"scale", options.scale}};
  if (options.zero_masked_rows) attributes.set("zero_masked_rows", std::int64_t{1});
  if (options.zero_nan_rows) attributes.set("zero_nan_rows", std::int64_t{1});
  if (options.causal && q.size(2) != 1) attributes.set("causal", std::int64_t{1});
  return swap_heads(make(kAttention, inputs, std::move(attributes)));
}

}  // namespace spool
