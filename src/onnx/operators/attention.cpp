#include <cmath>

#include "onnx/operators/families.hpp"
#include "onnx/operators/heads.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// An input as [batch, head, position, feature]. At rank 3, the attribute counts its heads.
Value in_heads(Call& c, std::size_t number, std::string_view count) {
  if (c[0].rank() == 3) return split_heads(c[number], positive(c, count));
  c.ignore(count);
  return of_rank(c[number], 4);
}

Value like_first_input(const Call& c, const Value& heads) {
  return c[0].rank() == 3 ? merge_heads(heads) : heads;
}

/// The mask over all the keys. One that is too short hides the rest, or until opset 24 broadcasts.
Value whole_mask(const Call& c, const Size& keys) {
  const Value& mask = c[3];
  if (c.opset < 24 || mask.rank() == 0 || mask.size(-1) == keys) return mask;
  Sizes after(mask.rank(), 0);
  after.back() = keys - mask.size(-1);
  return pad(mask, Sizes(mask.rank(), 0), after, is_float(mask.dtype()) ? -HUGE_VAL : 0);
}

Replacement convert_attention(Call& c) {
  if (c.has_input(4) != c.has_input(5)) fail("the past keys and values must be given together");
  const Value k = after_past(c.optional(4), in_heads(c, 1, "kv_num_heads"));
  const Value v = after_past(c.optional(5), in_heads(c, 2, "kv_num_heads"));
  Value q = in_heads(c, 0, "q_num_heads");
  if (c.find<std::int64_t>("softmax_precision") && c.dtype("softmax_precision") == DType::kF64) {
    q = cast(q, DType::kF64);
  }
  Attention attention(q, k, v, c.real("scale", 0), c.real("softcap", 0));
  if (c.has_input(3) && c[3].dtype() == DType::kBool) {
    attention.allow_only(whole_mask(c, k.size(2)));
  } else if (c.has_input(3)) {
    attention.add(whole_mask(c, k.size(2)));
  }
  if (c.flag("is_causal")) attention.make_causal(c.has_input(4) ? c[4].size(2) : 0);
  if (c.has_input(6)) {
    const Value lengths = expand_dims(of_sizes(c[6], {q.size(0)}), {1, 2, 3});
    attention.allow_only(less(attention.key_positions(), lengths));
  }
  const std::int64_t stage = c.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > Attention::kWeights) fail("there is no qk_matmul_output_mode {}", stage);
  return Values{cast(like_first_input(c, attention.result()), c[0].dtype()), k, v,
                cast(attention.scores(static_cast<Attention::Stage>(stage)), c[0].dtype())};
}

Replacement convert_rotary_embedding(Call& c) {
  const Value x = in_heads(c, 0, "num_heads");
  const std::int64_t turning = c.integer("rotary_embedding_dim", 0);
  const auto table = [&](std::size_t number) {
    const Value rows = of_rank(c.has_input(3) ? take(c[number], c[3], 0) : c[number], 3);
    return of_sizes(rows, {rows.size(0), x.size(2), (turning == 0 ? x.size(3) : turning) / 2});
  };
  return like_first_input(c, rotate(x, table(1), table(2), c.flag("interleaved")));
}

Replacement convert_tensor_scatter(Call& c) {
  const std::int64_t axis = c.integer("axis", -2);
  Value positions = expand_dims(ops::indices_up_to(c[1].size(axis)), {0});
  if (c.has_input(2)) positions = positions + expand_dims(of_sizes(c[2], {c[0].size(0)}), {1});
  if (c.choice("mode", {"linear", "circular"}) == "circular") {
    positions = fmod(positions, to_value(c[0].size(axis)));
  }
  return write_positions(c[0], positions, c[1], axis);
}

/// The state of each head is a matrix [key feature, value feature], updated token by token.
Replacement convert_linear_attention(Call& c) {
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated") != c.has_input(4) || rule.ends_with("delta") != c.has_input(5)) {
    fail("the gated rules and no others take a decay, and the delta rules a beta");
  }
  c.ignore("chunk_size");
  const std::int64_t heads = positive(c, "kv_num_heads");
  const std::int64_t query_heads = positive(c, "q_num_heads");
  if (query_heads % heads != 0) fail("{} heads cannot share {} states", query_heads, heads);
  const Size batch = of_rank(c[0], 3).size(0);
  const Size steps = c[0].size(1);
  // As [step, batch, head, feature].
  const auto by_step = [&](std::size_t number, const Size& count) {
    const Value x = of_sizes(c[number], {batch, steps, c[number].size(-1)});
    return ops::move_axis(split_heads(ops::widened(x), count), 2, 0);
  };
  const Value q = by_step(0, query_heads);
  const Value k = of_sizes(by_step(1, heads), {steps, batch, heads, q.size(3)});
  const Value v = by_step(2, heads);
  const Value decay = c.has_input(4) ? exp(by_step(4, heads)) : Value();
  const Value rate = c.has_input(5) ? by_step(5, c[5].size(-1)) : Value();

  const Type type = Type::with_sizes(q.dtype(), {batch, heads, q.size(3), v.size(3)});
  const Value initial =
      c.has_input(3) ? cast(of_sizes(c[3], type.sizes()), type.dtype) : full(type, 0);
  const Values results =
      ops::iterate(steps, {initial}, [&](const Value& step, const Values& carried) {
        const auto now = [&](const Value& x, std::int64_t axis) {
          return expand_dims(take(x, step, 0), {axis});
        };
        const Value faded = decay ? carried[0] * now(decay, 3) : carried[0];
        const Value written =
            rate ? now(rate, 3) * (now(v, 2) - matmul(now(k, 2), faded)) : now(v, 2);
        const Value state = of_sizes(faded + now(k, 3) * written, type.sizes());
        const Value queries =
            reshape(take(q, step, 0), {batch, heads, query_heads / heads, q.size(3)});
        return Values{state, matmul(queries, state)};
      });

  const double given = c.real("scale", 0);
  const Operand scale = given == 0 ? Operand(rsqrt(to_value(q.size(3), q.dtype()))) : given;
  const Value y = reshape(results[1], {steps, batch, query_heads * v.size(3)}) * scale;
  return Values{cast(transpose(y, {1, 0, 2}), c[0].dtype()),
                cast(results[0], c[c.has_input(3) ? 3 : 0].dtype())};
}

Replacement convert_causal_conv(Call& c) {
  const Value x = of_rank(c[0], 3);
  const Size remembered = of_rank(c[1], 3).size(2) - 1;
  const Value all = c.has_input(3)
                        ? concatenate({of_sizes(c[3], {x.size(0), x.size(1), remembered}), x}, 2)
                        : pad(x, {0, 0, remembered}, {0, 0, 0});
  Value y =
      ops::channels_last(conv(ops::widened(all), ops::widened(c[1]), {}, {}, c[1].size(0).value()));
  if (c.has_input(2)) y = y + ops::widened(of_sizes(c[2], {y.size(2)}));
  if (c.choice("activation", {"none", "silu", "swish"}) != "none") y = y * sigmoid(y);
  return Values{ops::channels_first(cast(y, x.dtype())),
                ops::narrow(all, 2, x.size(2), remembered)};
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", convert_attention},
    {"CausalConvWithState", convert_causal_conv},
    {"LinearAttention", convert_linear_attention},
    {"RotaryEmbedding", convert_rotary_embedding},
    {"TensorScatter", convert_tensor_scatter},
};

}  // namespace

const Family kAttentionFamily{"Attention", kAttentionOperators};

}  // namespace spool::onnx
