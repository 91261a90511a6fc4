// Softmax, and the primitive of attention.
#include "ops/softmax.hpp"

#include <spool/ops/products.hpp>

#include <limits>

#include "ops/reduce.hpp"
#include "ops/views.hpp"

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
Value in_runs(const Value& x, const Value& keys) {
  return reshape(x, {x.size(0), keys.size(1), x.size(1) / keys.size(1), x.size(2), x.size(3)});
}

/// Keys or values with a head for each of q's.
Value repeat_heads(const Value& x, const Value& q) {
  if (x.size(1) == q.size(1)) return x;
  const Value runs = broadcast_to(
      expand_dims(x, {2}), {x.size(0), x.size(1), q.size(1) / x.size(1), x.size(2), x.size(3)});
  return reshape(runs, {x.size(0), q.size(1), x.size(2), x.size(3)});
}

/// The weights are computed again, so the forward pass need not keep them.
Values grad_of_attention(const Backward& b) {
  using ops::transpose_matrices;
  const Value q = swap_heads(b.input(0));
  const Value k = repeat_heads(swap_heads(b.input(1)), q);
  const Value v = repeat_heads(swap_heads(b.input(2)), q);
  const Value dy = swap_heads(b.dy());
  const double scale = b.node.attributes.real("scale");
  const bool has_bias = b.node.inputs.size() == 4;

  const Value scaled = matmul(q, transpose_matrices(k)) * scale;
  const Value scores = has_bias ? scaled + b.input(3) : scaled;
  Value weights = softmax(scores);
  if (b.node.attributes.flag("zero_masked_rows")) {
    const double masked = -std::numeric_limits<double>::infinity();
    weights = where(equal(amax(scores, Ints{-1}, true), masked), 0, weights);
  }
  if (b.node.attributes.flag("zero_nan_rows")) weights = where(equal(weights, weights), weights, 0);
  const auto per_head = [&](const Value& gradient) {
    const Value keys = swap_heads(b.input(1));
    return swap_heads(keys.size(1) == q.size(1) ? gradient : sum(in_runs(gradient, keys), Ints{2}));
  };
  const Value d_scores = softmax_gradient(weights, matmul(dy, transpose_matrices(v)));
  Values gradients{swap_heads(matmul(d_scores, k) * scale),
                   per_head(matmul(transpose_matrices(d_scores), q) * scale),
                   per_head(matmul(transpose_matrices(weights), dy))};
  if (has_bias) gradients.push_back(ops::sum_to(d_scores, b.input(3).sizes()));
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
  return swap_heads(make(kAttention, inputs, std::move(attributes)));
}

}  // namespace spool
