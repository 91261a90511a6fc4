#include "onnx/operators/heads.hpp"

#include <cmath>
#include <utility>

#include "core/size.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/attention.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

Value swap_heads(const Value& x) { return transpose(x, {0, 2, 1, 3}); }

/// x, which must have the sizes of `model` on all axes but one.
Value matching(const Value& x, const Value& model, std::int64_t axis) {
  Sizes sizes = model.sizes();
  sizes[resolve_axis(axis, sizes.size())] = of_rank(x, sizes.size()).size(axis);
  return of_sizes(x, sizes);
}

}  // namespace

Value split_heads(const Value& x, const Size& heads) {
  const Size features = of_rank(x, 3).size(2) / heads;
  const Value whole =
      ops::require(x, {x.size(2), heads * features, "the features must divide among the heads"});
  return swap_heads(reshape(whole, {x.size(0), x.size(1), heads, features}));
}

Value merge_heads(const Value& x) {
  return reshape(swap_heads(x), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value after_past(const Value& past, const Value& x) {
  return past ? concatenate({matching(past, x, 2), x}, 2) : x;
}

Value write_positions(const Value& cache, const Value& positions, const Value& x,
                      std::int64_t axis) {
  const auto along = static_cast<std::int64_t>(resolve_axis(axis, cache.rank()));
  if (along == 0) fail("axis 0 is the batch, and cannot be the positions");
  const Value updates = matching(x, cache, along);
  // As rows of one table, so that each position moves whole.
  const Sizes sizes = cache.sizes();
  const Size between = product(std::span(sizes).first(static_cast<std::size_t>(along)).subspan(1));
  const Size width = product(std::span(sizes).subspan(static_cast<std::size_t>(along) + 1));
  const Size lanes = sizes[0] * between;
  const Value starts =
      reshape(ops::indices_up_to(lanes), {sizes[0], between, 1}) * to_value(cache.size(along));
  const Value rows = starts + expand_dims(ops::checked_indices(positions, cache.size(along)), {1});
  const Value table = reshape(cache, {lanes * cache.size(along), width});
  return reshape(
      ops::put(table, rows, reshape(updates, {sizes[0], between, x.size(along), width}), 0), sizes);
}

Value rotate(const Value& x, const Value& cosines, const Value& sines, bool interleaved) {
  const Value all = ops::widened(swap_heads(x));
  const auto table = [&](const Value& angles) {
    return expand_dims(ops::widened(of_sizes(angles, of_rank(cosines, 3).sizes())), 2);
  };
  const Value y = ops::turn_pairs(all, table(cosines), table(sines), interleaved);
  return swap_heads(cast(y, x.dtype()));
}

Attention::Attention(const Value& q, const Value& k, const Value& v, double scale, double softcap)
    : dtype_(q.dtype()), q_(ops::widened(of_rank(q, 4))), scale_(scale), softcap_(softcap) {
  const Size groups = of_rank(k, 4).size(1);
  if (groups == 0) fail("the keys {} have no head", k.type());
  k_ = cast(of_sizes(k, {q.size(0), groups, k.size(2), q.size(3)}), q_.dtype());
  v_ = cast(matching(v, k_, 3), q_.dtype());
  if (scale != 0) return;
  const Size& features = q.size(3);
  scale_ = features.is_constant() ? 1 / std::sqrt(static_cast<double>(features.value())) : 1;
  if (!features.is_constant()) q_ = q_ * rsqrt(to_value(features, q_.dtype()));
}

Value Attention::query_positions() const {
  return expand_dims(ops::indices_up_to(q_.size(2)), {1});
}

Value Attention::key_positions() const { return ops::indices_up_to(k_.size(2)); }

void Attention::add(const Value& bias) {
  if (bias.rank() > 4) fail("the mask {} has more axes than the scores", bias.type());
  bias_ = plus_optional(cast(bias, q_.dtype()), bias_);
}

void Attention::allow_only(const Value& mask) {
  const Value kept = std::exchange(bias_, {});
  add(where(mask, kept ? kept : ops::scalar(q_.dtype(), 0), -HUGE_VAL));
}

void Attention::make_causal(const Size& past) {
  is_causal_ = past + q_.size(2) == k_.size(2);
  if (!is_causal_) allow_only(less_equal(key_positions(), query_positions() + to_value(past)));
}

void Attention::add_sink(const Value& scores) {
  sink_ = expand_dims(cast(of_sizes(scores, {q_.size(1)}), q_.dtype()), {1, 2});
}

Value Attention::grouped_product(const Value& x, const Value& matrices) const {
  const Size& groups = k_.size(1);
  const Value stacked = reshape(x, {x.size(0), groups, x.size(1) / groups * x.size(2), x.size(3)});
  return reshape(matmul(stacked, matrices), {x.size(0), x.size(1), x.size(2), matrices.size(3)});
}

Value Attention::scores(Stage stage) const {
  Value x = grouped_product(q_, ops::transpose_matrices(k_)) * scale_;
  if (stage >= kCapped && softcap_ > 0) x = tanh(x / softcap_) * softcap_;
  const Value bias = is_causal_ ? ops::causal_bias(bias_, q_, k_) : bias_;
  if (stage >= kBiased) x = of_sizes(plus_optional(x, bias), x.sizes());
  if (stage < kWeights) return x;
  if (sink_) {
    const Value column = broadcast_to(sink_, {x.size(0), x.size(1), x.size(2), 1});
    return ops::narrow(softmax(concatenate({x, column}, 3)), 3, 0, x.size(3));
  }
  return where(equal(amax(x, Ints{3}, true), -HUGE_VAL), 0, softmax(x));
}

Value Attention::result() const {
  if (softcap_ > 0 || sink_) return cast(grouped_product(scores(kWeights), v_), dtype_);
  return cast(ops::attend(q_, k_, v_, bias_,
                          {.scale = scale_, .zero_masked_rows = true, .causal = is_causal_}),
              dtype_);
}

}  // namespace spool::onnx
