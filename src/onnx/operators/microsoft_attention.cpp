#include "onnx/operators/heads.hpp"
#include "onnx/operators/microsoft.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/quantization.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx::microsoft {
namespace {

/// The queries, keys and values that lie side by side on the last axis.
Values side_by_side(const Value& packed, const Sizes& widths) {
  if (widths.size() != 3) fail("it needs 3 hidden sizes, not {}", widths.size());
  const Value x = ops::require(packed, {packed.size(-1), widths[0] + widths[1] + widths[2],
                                        "the queries, keys and values must fill the last axis"});
  return {ops::narrow(x, -1, 0, widths[0]), ops::narrow(x, -1, widths[0], widths[1]),
          ops::narrow(x, -1, widths[0] + widths[1], widths[2])};
}

/// Which keys a mask lets through. It has a number that is 0 for padding, for each key or for each
/// query and key; or for each sequence its end, and then perhaps for each its start.
Value unpadded_keys(const Value& mask, const Value& keys, const Size& batch) {
  if (mask.rank() == 2) return greater(expand_dims(mask, {1, 2}), 0);
  if (mask.rank() == 3) return greater(expand_dims(mask, {1}), 0);
  const Size length = of_rank(mask, 1).size(0);
  const Value bounds = cast(ops::require(mask, {(length - batch) * (length - batch * 2), 0,
                                                "a mask has one or two numbers for each sequence"}),
                            DType::kI64);
  const Value both = expand_dims(pad(bounds, {0}, {batch * 2 - length}), {1, 2, 3});
  return logical_and(less(keys, ops::narrow(both, 0, 0, batch)),
                     greater_equal(keys, ops::narrow(both, 0, batch, batch)));
}

/// What Attention and MultiHeadAttention share. `mask` and `bias` may be no value.
Value attend_masked(Call& c, const Value& q, const Value& k, const Value& v, const Value& mask,
                    const Value& bias, const Size& past) {
  Attention attention(q, k, v, c.real("scale", 0));
  const double filter = c.real("mask_filter_value", -10000);
  if (mask)
    attention.add(where(unpadded_keys(mask, attention.key_positions(), q.size(0)), 0, filter));
  if (bias) attention.add(bias);
  if (c.flag("unidirectional")) attention.make_causal(past);
  return merge_heads(attention.result());
}

/// The past and the present are [2, batch, head, position, feature]: the keys, then the values.
Values attend_to_self(Call& c, const Value& projected, const Value& mask, const Value& past,
                      const Value& bias) {
  refuse_flag(c, "do_rotary");
  refuse_flag(c, "past_present_share_buffer");
  c.ignore("rotary_embedding_dim");
  const std::optional<Ints> widths = c.find<Ints>("qkv_hidden_sizes");
  const Values parts = side_by_side(
      projected, widths ? Sizes(widths->begin(), widths->end()) : Sizes(3, projected.size(-1) / 3));
  const std::int64_t heads = positive(c, "num_heads");
  const auto remembered = [&](std::int64_t which) {
    return past ? squeeze(ops::narrow(of_rank(past, 5), 0, which, 1), {0}) : Value();
  };
  const Value k = after_past(remembered(0), split_heads(parts[1], heads));
  const Value v = after_past(remembered(1), split_heads(parts[2], heads));
  return {attend_masked(c, split_heads(parts[0], heads), k, v, mask, bias, past ? past.size(3) : 0),
          c.wants_output(1) ? concatenate({expand_dims(k, {0}), expand_dims(v, {0})}, 0) : Value()};
}

}  // namespace

Replacement convert_attention(Call& c) {
  refuse_input(c, 6, "past_sequence_length");
  const Value projected = plus_optional(matmul(c[0], c[1]), c.optional(2));
  return attend_to_self(c, projected, c.optional(3), c.optional(4), c.optional(5));
}

Replacement convert_quantized_attention(Call& c) {
  const Value projected = real_product({c[0], c[3], c.optional(6)}, {c[1], c[4], c.optional(7)});
  return attend_to_self(c, projected + c[2], c.optional(5), c.optional(8), {});
}

Replacement convert_multi_head_attention(Call& c) {
  refuse_input(c, 8, "past_sequence_length");
  refuse_input(c, 9, "cache_indirection");
  if (c.wants_output(3)) fail("output 3 (qk) is not supported");
  const std::int64_t heads = positive(c, "num_heads");
  // The first input may hold all three, or the second the last two, in a fourth axis of five.
  const std::size_t packed = c[0].rank() == 5 ? 0 : (c[1].rank() == 5 ? 1 : 3);
  const auto given = [&](std::size_t number) {
    if (number < packed) return c[number];
    const Value part = ops::narrow(c[packed], 3, static_cast<std::int64_t>(number - packed), 1);
    return flatten(part, 2);
  };
  const Size width = of_rank(given(0), 3).size(2);
  const auto operand = [&](std::size_t number) {
    // Keys and values that come in heads are a cache, and have their bias already.
    if (given(number).rank() == 4) return given(number);
    const Value x = of_rank(given(number), 3);
    const Size start = width * static_cast<std::int64_t>(number);
    return split_heads(c.has_input(3) ? x + ops::narrow(of_rank(c[3], 1), 0, start, x.size(2)) : x,
                       heads);
  };
  const Value k = after_past(c.optional(6), operand(1));
  const Value v = after_past(c.optional(7), operand(2));
  const Size past = c.has_input(6) ? c[6].size(2) : 0;
  return Values{attend_masked(c, operand(0), k, v, c.optional(4), c.optional(5), past), k, v};
}

/// Each sequence has a length of its own, and its new tokens go where its past ends. The cache
/// grows only if it has no room for the longest.
Replacement convert_group_query_attention(Call& c) {
  for (const char* name : {"k_quant_type", "v_quant_type"}) c.choice(name, {"NONE"});
  c.ignore("kv_cache_bit_width");
  refuse_flag(c, "qk_output");
  const std::int64_t heads = positive(c, "num_heads");
  const std::int64_t groups = positive(c, "kv_num_heads");
  const Size features = of_rank(c[0], 3).size(2) / (heads + Size(2) * groups);
  const Values parts =
      c.has_input(1) ? Values{c[0], c[1], c[2]}
                     : side_by_side(c[0], {features * heads, features * groups, features * groups});
  Value q = split_heads(parts[0], heads);
  Value k = split_heads(parts[1], groups);
  const Size batch = q.size(0);
  const Size count = q.size(2);
  const Size longest = max(c.size(6), 0);
  const Value lengths = reshape(cast(c[5], DType::kI64), {batch, 1}) + 1;
  // A first prompt has no past, and is padded at its end.
  const Value pasts =
      where(equal(to_value(longest), to_value(count)), 0, lengths - to_value(count));
  const Value positions = pasts + ops::indices_up_to(count);

  const bool interleaved = c.flag("rotary_interleaved");
  if (c.flag("do_rotary")) {
    const Value rows = c.has_input(9) ? c[9] : positions;
    const Value cosines = take(c[7], rows, 0);
    const Value sines = take(c[8], rows, 0);
    q = rotate(q, cosines, sines, interleaved);
    k = rotate(k, cosines, sines, interleaved);
  }
  const auto present = [&](std::size_t number, const Value& x) {
    const Value past = c.has_input(number) ? of_rank(c[number], 4) : ops::narrow(x, 2, 0, 0);
    const Value roomy = pad(past, {0, 0, 0, 0}, {0, 0, max(longest - past.size(2), 0), 0});
    return write_positions(roomy, positions, x, 2);
  };
  const Value keys = present(3, k);
  const Value values = present(4, split_heads(parts[2], groups));

  Attention attention(q, ops::narrow(keys, 2, 0, longest), ops::narrow(values, 2, 0, longest),
                      c.real("scale", 0), c.real("softcap", 0));
  if (c.has_input(10)) attention.add(ops::narrow(c[10], -1, 0, longest));
  const Value ages = expand_dims(positions, {1, 3}) - attention.key_positions();
  attention.allow_only(greater_equal(ages, 0));
  const std::int64_t window = c.integer("local_window_size", -1);
  if (window >= 0) attention.allow_only(less(ages, window));
  if (c.integer("smooth_softmax", 0) == 1 || c.has_input(11)) {
    attention.add_sink(c.has_input(11) ? c[11] : full(Type::with_sizes(q.dtype(), {heads}), 0));
  }
  return Values{merge_heads(attention.result()), keys, values};
}

Replacement convert_rotary_embedding(Call& c) {
  refuse_flag(c, "is_packed_batching");
  c.ignore("scale");  // As ONNX Runtime does.
  const std::int64_t given = c.integer("rotary_embedding_dim", 0);
  const Size turning = given > 0 ? given : of_rank(c[2], 2).size(1) * 2;
  const std::int64_t heads = c.integer("num_heads", 0);
  const Value x =
      c[0].rank() == 4 ? c[0] : split_heads(c[0], heads > 0 ? heads : c[0].size(-1) / turning);
  // One position is that of the first token.
  const Value positions =
      c[1].rank() == 2 ? c[1]
                       : expand_dims(lone_element(c[1]) + ops::indices_up_to(x.size(2)), {0});
  const auto table = [&](std::size_t number) {
    return ops::narrow(take(c[number], positions, 0), -1, 0, turning / 2);
  };
  const Value y = rotate(x, table(2), table(3), c.flag("interleaved"));
  return c[0].rank() == 4 ? y : merge_heads(y);
}

}  // namespace spool::onnx::microsoft
