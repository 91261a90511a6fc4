// The table that the harness walks. A new test is a new row.
#pragma once

#include <cmath>
#include <limits>

#include "compiler/passes.hpp"
#include "graph/node.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/movement.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"
#include "support/tensors.hpp"

namespace spool::testing {

struct Case {
  std::string name;
  /// "float" stands for f32, and for f64 while the gradient is checked. A free size is 3.
  std::vector<std::string> inputs;
  Value (*build)(const Values& x);
  double tolerance = 4e-6;  ///< Of one launch, as a share of its largest result.

  friend std::ostream& operator<<(std::ostream& out, const Case& row) { return out << row.name; }
};

/// A constant, which the compiler packs if it is a product's weights.
inline Value fixed(const Value& like, const Shape& shape) {
  return random_weight("w" + to_string(shape), shape, like.dtype());
}

inline Value positive(const Value& x) { return x * x + 0.5; }

/// x, but for a NaN and both infinities among its first elements.
inline Value spoiled(const Value& x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value at = reshape(iota(Type::with_sizes(DType::kI64, {x.type().count()}), 0), x.sizes());
  return where(equal(at, 1), std::nan(""),
               where(equal(at, 12), kInfinity, where(equal(at, 23), -kInfinity, x)));
}

/// Integers from all over their type's range, made of the low bits of an f32.
inline Value scrambled(const Value& x, DType dtype) {
  return cast(right_shift(bitcast(x, DType::kU32) * 0x9e3779b1U, 3), dtype);
}

/// A bias that hides the keys after the query's own, and all of them from the first query.
inline Value masking(const Value& bias) {
  return where(less(iota(bias.type(), 1), iota(bias.type(), 0)), bias,
               -std::numeric_limits<double>::infinity());
}

/// Attention to only the first `count` keys of x[1], which has NaNs after its first 90.
inline Value counted(const Values& x, std::int64_t count) {
  const Value roomy = pad(x[1], {0, 0, 0, 0}, {0, 0, 60, 0}, std::nan(""));
  const Value whole = ops::attend(x[0], roomy, roomy, x[2], {.scale = 0.3});
  const Node& node = whole.node().inputs[0].node();
  Values inputs = node.inputs;
  inputs.push_back(to_value(count, DType::kI32));
  return make(*node.op, inputs, node.attributes);
}

/// x[0] * x[1] + x[0] with the two halves of this axis swapped * x[2].
inline Value crossed(const Values& x, std::int64_t axis) {
  return x[0] * x[1] + reverse(x[0], axis) * x[2];
}

/// x[0] by weights in blocks, whose numbers are made of x[1] and whose scales are x[2].
inline Value in_blocks(const Values& x, std::int64_t bits, const Value& zero_points = {}) {
  return ops::matmul_blocks(x[0], scrambled(x[1], DType::kU8), x[2], zero_points, bits,
                            x[1].size(2).value() * 8 / bits);
}

/// y, with its constant weights in a small format.
inline Value shrunk(const Value& y, std::string_view format) {
  return passes::shrink_weights({{}, {{"y", y}}}, format).outputs[0].value;
}

/// x[0] by any bits at all, as numbers of this kind in blocks of 16, with a zero point for each.
inline Value in_any_blocks(const Values& x, const Attributes& kind, DType scale_type) {
  const Value scales = cast(positive(x[2]), scale_type);
  return make(ops::kMatmulBlocks, {x[0], scrambled(x[1], DType::kU8), scales, x[2]}, kind, {21});
}

inline WindowOptions window(std::int64_t stride, std::int64_t padding, std::int64_t dilation = 1) {
  return {.stride = {stride}, .padding = {padding}, .dilation = {dilation}};
}

inline Value biased(const Value& image, const Value& bias) {
  return ops::channels_first(ops::channels_last(image) + bias);
}

#define CASE_OF(expression) [](const Values& x) -> Value { return expression; }

// clang-format off
inline const std::vector<Case> kCases = {
  // Element by element.
  {"empty", {"float[0, 3]", "float[3]"}, CASE_OF(x[0] + x[1])},
  {"scalars", {"float[]", "float[]"}, CASE_OF(x[0] * x[1] - x[0])},
  {"partial_vector", {"float[67]"}, CASE_OF(-abs(x[0]) + relu(x[0]) + floor(x[0] * 3))},
  {"roots", {"float[37]"}, CASE_OF(sqrt(positive(x[0])) + rsqrt(positive(x[0])))},
  {"exp_log", {"float[37]"}, CASE_OF(exp(x[0] * 4) * log(positive(x[0])))},
  {"activations", {"float[99]"}, CASE_OF(erf(x[0] * 5) + tanh(x[0] * 4) + sigmoid(x[0] * 9) + gelu(x[0] * 6))},
  {"div_pow", {"float[5, 9]", "float[9]"}, CASE_OF(x[0] / positive(x[1]) + pow(positive(x[0]), x[1]))},
  {"extremes", {"float[5, 1]", "float[9]"}, CASE_OF(maximum(x[0], x[1]) * minimum(x[1], x[0]) + clip(x[1], -0.5, 0.25))},
  {"logic", {"float[35]", "bool[35]"},
   CASE_OF(where(logical_or(logical_and(less(x[0], 0), x[1]), logical_not(less_equal(x[0], 0.5))), x[0], 2))},
  {"integers", {"i32[40]", "i32[40]"}, CASE_OF(ops::div_truncating(x[0] * -7, x[1]) + pow(x[0], x[1]) - maximum(x[0], x[1]))},
  {"casts", {"u8[33]", "i64[33]", "bool[33]", "i32[33]"},
   CASE_OF(cast(x[0], DType::kF32) + cast(x[1], DType::kF32) + cast(x[2], DType::kF32) + cast(x[3], DType::kF32))},
  {"float_cast", {"float[33]"}, CASE_OF(cast(x[0], DType::kF64) * 3)},
  {"narrow_floats", {"f16[19]", "bf16[19]"}, CASE_OF(cast(x[0] * x[0] + 0.1, DType::kBF16) / x[1])},
  {"angles", {"float[45]"}, CASE_OF(sin(x[0] * 9) + cos(x[0] * 7) * atan(x[0] * 5))},
  {"near_one", {"float[45]"}, CASE_OF(expm1(x[0] * 2) + log1p(x[0]) + pow(x[0], 3))},
  {"other_bases", {"float[45]"}, CASE_OF(exp2(x[0] * 3) + log2(positive(x[0])) * log10(positive(x[0])))},
  {"tails", {"float[45]", "float[45]"}, CASE_OF(erfc(x[0] * 3) + copysign(silu(x[0] * 4), x[1]))},
  {"formulas", {"float[5, 9]", "float[9]"}, CASE_OF(atan2(x[0], x[1]) + hypot(sinh(x[0]), asinh(x[1])) + leaky_relu(x[0], x[1]))},
  {"divisors", {"f32[45]", "i32[45]"}, CASE_OF(gcd(scrambled(x[0], DType::kI32), x[1] * 36))},
  {"round_rem", {"float[45]", "float[45]"}, CASE_OF(round(x[0] * 4) + fmod(x[0] * 5, positive(x[1])))},
  {"bits", {"f32[45]", "u32[45]"},
   CASE_OF(bitwise_xor(left_shift(scrambled(x[0], DType::kU32), x[1]), bitwise_not(x[1])))},
  {"byte_types", {"f8e4m3fn[45]", "i4[45]", "u2[45]"},
   CASE_OF(cast(cast(x[0] + x[0], DType::kF16) * cast(x[1] * -3 - cast(x[2], DType::kI4), DType::kF16), DType::kF8E5M2))},
  {"broadcast_everywhere", {"float[4, 1, 6, 1]", "float[3, 1, 7]"}, CASE_OF(x[0] * x[1])},
  {"long_rows", {"float[3, 40000]", "float[3, 1]"}, CASE_OF(x[0] * x[1] + 1)},
  {"short_rows", {"float[9000, 5]", "float[5]"}, CASE_OF(x[0] - x[1])},
  {"free_sizes", {"float[row=n, 4]", "float[row=m, 4]"}, CASE_OF(x[0] * x[1] / to_value(x[0].size(0) + 2, x[0].dtype()))},
  {"index", {"float[3, 5, 7]"}, CASE_OF(x[0] * iota(x[0].type(), 1) + iota(x[0].type(), 2))},
  {"not_finite", {"f32[5, 9]"}, CASE_OF(relu(spoiled(x[0])) + maximum(x[0], spoiled(x[0])) + minimum(spoiled(x[0]), 0))},
  {"arithmetic_chain", {"f32[3, 1101]", "f32[3, 1]"},
   CASE_OF(minimum(2 / (3 + relu(x[1] - abs(-maximum(x[1], x[0] * x[0] - 1)))), x[0]) / 3)},

  // Reductions.
  {"sum_all", {"float[70001]"}, CASE_OF(sum(x[0] * x[0]))},
  {"sum_rows", {"float[301, 131]"}, CASE_OF(sum(x[0], Ints{1}))},
  {"sum_columns", {"float[2500, 19]"}, CASE_OF(mean(x[0] * x[0], Ints{0}))},
  {"sum_wide_columns", {"float[40, 1100]"}, CASE_OF(sum(x[0], Ints{0}))},
  {"sum_in_groups", {"f32[7, 11, 13, 270]", "f32[270]"}, CASE_OF(sum(x[0] * x[0] - x[1], Ints{0, 1, 2}))},
  {"sum_middle", {"float[3, 4, 50, 6, 7]"}, CASE_OF(sum(x[0], Ints{2}, true))},
  {"sum_apart", {"float[40, 3, 30, 21]"}, CASE_OF(sum(x[0], Ints{0, 2, 3}))},
  {"sum_alternate", {"float[4, 3, 5, 2, 1]"}, CASE_OF(sum(x[0], Ints{0, 2}))},
  {"sum_short_rows", {"float[3, 2, 700, 1, 4]"}, CASE_OF(sum(x[0], Ints{1, 4}) + amax(x[0], Ints{4, 1}))},
  {"sum_nothing", {"float[2, 0]"}, CASE_OF(sum(x[0], Ints{1}) + 1)},
  {"sum_one", {"float[n, 1]"}, CASE_OF(sum(exp(x[0]), Ints{1}))},
  {"sum_integers", {"i64[7, 5]"}, CASE_OF(sum(x[0], Ints{0}) + amax(x[0]))},
  {"sum_long_integers", {"f32[3, 30000]"}, CASE_OF(sum(scrambled(x[0], DType::kI32), Ints{1}) + amin(scrambled(x[0], DType::kI32)))},
  {"fold_bytes", {"f32[900, 40]"}, CASE_OF(sum(scrambled(x[0], DType::kU8), Ints{0}) - amax(scrambled(x[0], DType::kU8), Ints{0}))},
  {"fold_unsigned", {"f32[9, 4]"}, CASE_OF(amin(scrambled(x[0], DType::kU32) * 8, Ints{1}))},
  {"sum_halves", {"f16[5, 5000]"}, CASE_OF(sum(x[0], Ints{1})), 1e-3},
  {"max_doubles", {"f64[5, 9]"}, CASE_OF(amax(spoiled(x[0]), Ints{1}) + sum(x[0], Ints{1}))},
  {"product", {"float[5, 37]"}, CASE_OF(prod(x[0] * 0.5 + 1, Ints{1}, true) + prod(x[0], Ints{0}, true))},
  {"max_min", {"float[6, 45]"}, CASE_OF(amax(x[0], Ints{1}, true) * amin(x[0], Ints{0}))},
  {"max_not_finite", {"f32[5, 9]"}, CASE_OF(concatenate({amax(spoiled(x[0]), Ints{1}), amin(spoiled(x[0]), Ints{0})}, 0))},

  // Movement.
  {"transpose", {"float[3, 70, 141]"}, CASE_OF(transpose(x[0], {0, 2, 1}))},
  {"transpose_bytes", {"u8[5, 3, 2, 40]"}, CASE_OF(transpose(x[0], {3, 1, 0, 2}))},
  {"transpose_wide", {"i64[9, 7]"}, CASE_OF(transpose(x[0], {1, 0}))},
  {"transpose_narrow", {"f16[9, 7]"}, CASE_OF(transpose(x[0], {1, 0}))},
  {"reshape_strided", {"float[n, 4, 6]"}, CASE_OF(reshape(transpose(x[0], {1, 0, 2}), {2, -1, 3}))},
  {"slices", {"float[9, 11]"}, CASE_OF(ops::narrow(ops::narrow(x[0], 0, 1, 3, 3), 1, 9, 4, -2))},
  {"broadcast", {"float[n, 1]"}, CASE_OF(broadcast_to(x[0], {2, 3, 5}))},
  {"concatenate", {"float[2, 3, 5]", "float[2, 0, 5]", "float[2, 5, 4]"},
   CASE_OF(concatenate({x[0], x[1], transpose(x[2], {0, 2, 1})}, 1))},
  {"pad", {"float[3, 4, 5]"}, CASE_OF(pad(x[0], {1, 0, 2}, {0, 3, 1}, 7))},
  {"spread", {"float[3, 4]"}, CASE_OF(ops::spread(x[0], {1, 0}, {2, 3}, {7, 10}))},
  {"gather", {"float[4, 3, 9]", "i64[2, 5]"}, CASE_OF(take(x[0], x[1] - 1, 1))},
  {"gather_many", {"float[3, 700]", "i32[90]"}, CASE_OF(take(x[0], x[1], 0))},
  {"gather_elements", {"float[4001, 3]", "i64[7]"}, CASE_OF(take(x[0], x[1] - 3, 1))},
  {"gather_bytes", {"u8[3]", "i32[50]"}, CASE_OF(take(x[0], x[1], 0))},
  {"gather_reversed", {"f16[5, 3, 8]", "i32[4, 2]"}, CASE_OF(take(reverse(x[0], {0}), transpose(x[1]) - 2, 0))},
  {"gather_wide", {"i64[3, 4]", "i64[33000]"}, CASE_OF(take(x[0] - 1, x[1] - 1, 0))},
  {"take_along", {"float[4, 3, 5]", "i64[2, 6, 5]"}, CASE_OF(ops::take_along(x[0], x[1] - 1, 1))},
  {"take_at", {"float[2, 3, 4, 5]", "i64[2, 6, 2]"}, CASE_OF(ops::take_at(x[0], x[1], 1))},
  {"take_along_strided", {"float[5, 4, 3]", "i32[2, 6, 5]"}, CASE_OF(ops::take_along(transpose(x[0]), x[1], 1))},
  {"scatter_elements", {"float[3, 4, 5]", "i64[2, 6, 4]", "float[2, 6, 4]"}, CASE_OF(ops::put_along(x[0], x[1] - 1, x[2], 1, "sum"))},
  {"scatter_products", {"float[3, 5]", "i64[4, 5]", "float[4, 5]"}, CASE_OF(ops::put_along(x[0], x[1], x[2], 0, "product"))},
  {"scatter_extremes", {"float[3, 5]", "i64[4, 5]", "float[4, 5]"}, CASE_OF(ops::put_along(x[0], x[1], x[2], 0, "min"))},
  {"scatter_skipping", {"float[9, 20]", "float[4, 20]"}, CASE_OF(paged_update(x[0], ops::indices_up_to(4) * 3 - 4, x[1]))},
  {"scatter", {"float[2, 9, 3]", "float[2, 4, 3]"}, CASE_OF(ops::put(x[0], 7 - ops::indices_up_to(4) * 2, x[1], 1))},
  {"scatter_repeats", {"i64[4, 900]", "i32[40]", "i64[40, 900]"}, CASE_OF(ops::put(x[0], x[1], x[2], 0))},
  {"scatter_sorted", {"f32[2, 50, 3]", "f32[2100]", "f32[2, 2100, 3]"}, CASE_OF(ops::put(x[0], cast(x[1] * 49, DType::kI64), x[2], 1, "sum"))},
  {"scatter_sorted_lines", {"u8[2, 40, 9]", "f32[2, 500, 9]"},
   CASE_OF(ops::put_along(x[0], cast(x[1] * 39, DType::kI32), scrambled(x[1], DType::kU8), 1))},
  {"scatter_long_runs", {"i32[3]", "i32[70000]"}, CASE_OF(ops::put(x[0], minimum(x[1], 1), x[1] + 1, 0, "sum"))},
  {"scatter_rounding", {"f16[3, 2]", "i32[90]", "f16[90, 2]"}, CASE_OF(ops::put(x[0], x[1], x[2], 0, "sum"))},
  {"scatter_nothing", {"f16[4, 3]", "i64[0, 2]", "f16[0]"}, CASE_OF(ops::put_at(x[0], x[1], x[2]))},
  {"scatter_folds", {"f32[3, 5]", "i64[4, 5]", "f32[4, 5]"},
   CASE_OF(ops::put_along(ops::put_along(x[0], x[1], x[2], 0, "max"), x[1], x[2], 0, "product"))},

  // In order along an axis.
  {"cumulate", {"float[3, 20, 70]"}, CASE_OF(ops::cumulate(ops::cumulate(x[0], 1), 2))},
  {"cumulate_long", {"f32[2, 9001]"}, CASE_OF(ops::cumulate(x[0], 1))},
  {"cumulate_long_columns", {"i64[35, 2100]"}, CASE_OF(ops::cumulate(transpose(x[0] - 2), 0))},
  {"cumulate_extremes", {"f32[3, 300]"}, CASE_OF(ops::cumulate(spoiled(x[0]), 1, "max") + cast(ops::cumulate(scrambled(x[0], DType::kI8), 1, "min"), DType::kF32))},
  {"cumulate_products", {"i32[40, 3]"}, CASE_OF(ops::cumulate(x[0] - 4, 0, "product"))},
  {"cumulate_float_products", {"float[3, 7]"}, CASE_OF(ops::cumulate(x[0], 1, "product"))},
  {"sort_long", {"f32[70001]"}, CASE_OF(ops::sorted_positions(spoiled(x[0]), 0, 70001))},
  {"sort", {"f32[5, 9]"}, CASE_OF(ops::sorted_positions(floor(spoiled(x[0]) * 3), 0, 5))},
  {"sort_first_few", {"f32[7, 900]"}, CASE_OF(ops::sorted_positions(round(spoiled(x[0]) * 90), 1, 11, true))},
  {"sort_few_of_many", {"f32[2, 5130]"}, CASE_OF(ops::sorted_positions(scrambled(x[0], DType::kI8), 1, 250))},
  {"sort_many_of_many", {"f32[3, 2500]"}, CASE_OF(ops::sorted_positions(cast(x[0] * 1e11, DType::kI64), 1, 300, true))},
  {"sort_first", {"f32[3, 5000]"}, CASE_OF(ops::sorted_positions(round(spoiled(x[0]) * 900), 1, 1, true))},
  {"sort_integers", {"i64[4, 30]"}, CASE_OF(ops::sorted_positions(x[0] - 1, 1, 15))},
  {"arg_extremes", {"f16[5, 9]"}, CASE_OF(ops::position_of_max(spoiled(x[0]), 1) * 9 + ops::position_of_min(floor(x[0]), 1, true))},
  {"suppress", {"f32[2, 30, 2]", "bool[2, 30]"},
   CASE_OF(ops::suppress(concatenate({x[0], x[0] + 1}, 2), x[1], ops::scalar(DType::kF32, 0.3), 6))},
  {"suppress_many", {"f32[2, 700, 2]", "bool[2, 700]"},
   CASE_OF(ops::suppress(concatenate({x[0], x[0] + 0.125}, 2), x[1], ops::scalar(DType::kF32, 0.3), 220))},

  // Random numbers. The counter's low half overflows on the way.
  {"philox", {"i64[]"}, CASE_OF(random_bits({9001}, x[0] - 7, x[0] - 300, x[0]))},

  // Products.
  {"matmul_ragged", {"float[13, 7]", "float[7, 21]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_batches", {"float[5, 1, 3, 9]", "float[4, 9, 2]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_shared", {"float[n, 5, 9]", "float[9, 18]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_vectors", {"float[9]", "float[9, 4]", "float[4]"}, CASE_OF(matmul(matmul(x[0], x[1]), x[2]))},
  {"matmul_deep", {"float[7, 1100]", "float[35, 1100]", "float[35]"}, CASE_OF(relu(matmul(x[0], transpose(x[1], {1, 0})) + x[2]))},
  {"matmul_one_row", {"float[1, 300]"}, CASE_OF(matmul(x[0], fixed(x[0], {300, 150})) + fixed(x[0], {150}))},
  {"matmul_tall", {"float[250, 20]", "float[250, 33]"},
   CASE_OF(clip(matmul(x[0], fixed(x[0], {20, 33})) + fixed(x[0], {33}) + x[1], -1, 2))},
  {"matmul_gelu", {"float[20, 12]", "float[20, 1]"}, CASE_OF(gelu(matmul(x[0], fixed(x[0], {12, 300})) + fixed(x[0], {300})) * x[1])},
  {"matmul_one_column", {"float[4, 30, 12]", "float[4, 1, 1]"}, CASE_OF(tanh(matmul(x[0], fixed(x[0], {12, 1})) * x[1]))},
  {"matmul_large_tiles", {"f32[19, 390]", "f32[19, 370]"}, CASE_OF(matmul(transpose(x[0], {1, 0}), x[1]))},
  {"matmul_narrow_tiles", {"f32[4300, 4]", "f32[4, 10]", "f32[4, 28]"}, CASE_OF(concatenate({matmul(x[0], x[1]), matmul(x[0], x[2])}, 1))},
  {"matmul_few_long_rows", {"f32[3, 4200]", "f32[18, 4200]"}, CASE_OF(matmul(x[0], transpose(x[1], {1, 0})) + 1)},
  {"matmul_cut_sums", {"float[2300, 18]", "float[2300, 70]"}, CASE_OF(matmul(transpose(x[0], {1, 0}), x[1]))},
  {"matmul_many_small", {"f32[1030, 2, 3]", "f32[1030, 3, 2]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_long_integers", {"i64[5, 700]", "i64[700, 3]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_nothing", {"float[3, 0]", "float[0, 4]"}, CASE_OF(matmul(x[0], x[1]) + 1)},
  {"matmul_integers", {"i32[3, 4]", "i32[4, 2]"}, CASE_OF(matmul(x[0], x[1]))},
  {"matmul_lone_rows", {"float[3, 1, 70]", "float[3, 70, 333]", "float[3, 37, 333]"},
   CASE_OF(relu(matmul(matmul(x[0], x[1]), transpose(x[2], {0, 2, 1})) + 1))},
  {"matmul_doubles", {"f64[2, 70, 9]", "f64[2, 11, 9]"}, CASE_OF(exp(matmul(x[0], transpose(x[1], {0, 2, 1})))), 1e-14},
  {"matmul_to_integers", {"f32[9, 4]"}, CASE_OF(cast(matmul(floor(x[0] * 9), floor(fixed(x[0], {4, 20}) * 9)), DType::kI32))},
  {"matmul_integer", {"f32[2, 65, 33]", "f32[33, 300]", "u8[]"},
   CASE_OF(cast(ops::matmul_integer(scrambled(x[0], DType::kU8), scrambled(x[1], DType::kI8), x[2] + 100), DType::kF32) * 0.5)},
  {"matmul_integer_batches", {"f32[3, 1, 5, 8]", "f32[2, 8, 19]", "i8[5]", "u8[19]"},
   CASE_OF(ops::matmul_integer(scrambled(x[0], DType::kI8), scrambled(x[1], DType::kU8), x[2], x[3]))},
  {"matmul_integer_of_every_tile", {"f32[11, 70]", "f32[70, 117]", "i8[]"},
   CASE_OF(ops::matmul_integer(scrambled(x[0], DType::kI8), scrambled(x[1], DType::kI8), x[2] - 7))},
  {"matmul_integer_where_bytes_saturate", {"u8[3, 64]", "i8[64, 64]"}, CASE_OF(ops::matmul_integer(x[0] * 0 + 255, x[1] * 0 + -128))},
  {"conv_integer", {"f32[2, 7, 6, 5]", "f32[3, 2, 5, 19]", "u8[]", "u8[19]"},
   CASE_OF(ops::conv_integer(scrambled(x[0], DType::kU8), scrambled(x[1], DType::kU8), {{3, 2}, {2, 1}, {1, 2}, {1, 0, 2, 1}}, 1, x[2] + 9, x[3]))},
  {"conv_integer_in_groups", {"f32[2, 9, 12]", "f32[3, 4, 6]"},
   CASE_OF(ops::conv_integer(scrambled(x[0], DType::kI8), scrambled(x[1], DType::kI8), {{3}, {1}, {1}, {1, 1}}, 3, {}, {}))},
  {"weights_f16", {"f32[1, 67]", "f32[35]"}, CASE_OF(shrunk(relu(matmul(x[0], fixed(x[0], {67, 35})) + x[1]), "f16"))},
  {"weights_bf16", {"f32[7, 67]"}, CASE_OF(shrunk(matmul(x[0], fixed(x[0], {67, 35})), "bf16"))},
  {"weights_f16_of_a_convolution", {"f32[1, 7, 9, 8]"}, CASE_OF(shrunk(conv(x[0], fixed(x[0], {19, 7, 3, 3}), {}, window(1, 1)), "f16"))},
  {"weights_int8", {"f32[2, 70]", "f32[2, 35]"}, CASE_OF(shrunk(tanh(matmul(x[0], fixed(x[0], {70, 35})) + x[1]), "int8")), 2e-4},
  {"weights_int8_on_the_left", {"f32[64, 9]"}, CASE_OF(shrunk(matmul(fixed(x[0], {20, 64}), x[0]), "int8")), 4e-5},
  {"weights_int4", {"f32[1, 96]"}, CASE_OF(shrunk(matmul(x[0], fixed(x[0], {96, 530})), "int4")), 4e-5},
  {"weights_int4_of_a_convolution", {"f32[2, 7, 15, 15]"}, CASE_OF(shrunk(conv(x[0], fixed(x[0], {19, 7, 3, 3}), {}, window(2, 1)), "int4")), 4e-5},
  {"weights_mxfp4", {"f32[11, 64]"}, CASE_OF(shrunk(matmul(x[0], fixed(x[0], {64, 35})), "mxfp4")), 4e-5},
  {"matmul_blocks_of_e2m1", {"f32[3, 45]", "f32[2, 3, 2, 16, 4]", "f32[2, 3, 16]"},
   CASE_OF(in_any_blocks(x, {{"bits", std::int64_t{4}}, {"e2m1", std::int64_t{1}}}, DType::kF8E8M0))},
  {"matmul_blocks_with_narrow_scales", {"f32[2, 45]", "f32[2, 3, 4, 16, 4]", "f32[2, 3, 16]"},
   CASE_OF(in_any_blocks(x, {{"bits", std::int64_t{8}}, {"may_round", std::int64_t{1}}}, DType::kF16))},
  {"matmul_blocks", {"f32[2, 7, 600]", "f32[70, 19, 16]", "f32[70, 19]", "f32[70]"}, CASE_OF(relu(in_blocks(x, 4) + x[3]))},
  {"matmul_blocks_one_row", {"f32[1, 192]", "f32[200, 3, 32]", "f32[200, 3]", "f32[200]"}, CASE_OF(relu(in_blocks(x, 4) + x[3]))},
  {"matmul_blocks_of_2_bits", {"f32[2, 40]", "f32[21, 3, 4]", "f32[21, 3]"}, CASE_OF(in_blocks(x, 2, x[2] + 1))},
  {"matmul_blocks_of_2_bits_tall", {"f32[5, 64]", "f32[21, 2, 8]", "f32[21, 2]"}, CASE_OF(in_blocks(x, 2))},
  {"matmul_blocks_of_8_bits", {"f32[64]", "f32[21, 2, 32]", "f32[21, 2]"}, CASE_OF(in_blocks(x, 8))},
  {"matmul_blocks_of_8_bits_tall", {"f32[5, 48]", "f32[21, 3, 16]", "f32[21, 3]"}, CASE_OF(in_blocks(x, 8, x[2] * 99 + 99))},
  {"matmul_not_finite", {"f32[5, 9]"}, CASE_OF(relu(matmul(spoiled(x[0]), fixed(x[0], {9, 17}))))},

  // Windows.
  {"conv", {"float[2, 5, 9, 8]", "float[7, 5, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1)))},
  {"conv_stem", {"float[1, 3, 21, 20]"}, CASE_OF(relu(biased(conv(x[0], fixed(x[0], {20, 3, 7, 7}), {}, window(2, 3)), fixed(x[0], {20}))))},
  {"conv_pointwise", {"float[n, 6, 7, 6]", "float[4, 6, 1, 1]"}, CASE_OF(conv(x[0], x[1], {}, window(2, 0)))},
  {"conv_overpadded", {"float[1, 2, 4, 5]", "float[3, 2, 2, 1]"}, CASE_OF(conv(x[0], x[1], {}, {.stride = {2, 1}, .pad_before = {3, 1}, .pad_after = {0, 2}}))},
  {"conv_dilated", {"float[1, 3, 11, 12]", "float[2, 3, 3, 2]"}, CASE_OF(conv(x[0], x[1], {}, window(3, 2, 2)))},
  {"conv_phases_apart", {"float[2, 16, 8, 9]", "float[5, 16, 3, 5]"}, CASE_OF(conv(x[0], x[1], {}, window(2, 1)))},
  {"conv_phases_apart_1d", {"float[1, 17, w]", "float[3, 17, 4]"}, CASE_OF(conv(x[0], x[1], {}, window(3, 5, 2)))},
  {"conv_pointwise_padded", {"float[2, 4, 7, 6]", "float[6, 2, 1, 1]"}, CASE_OF(conv(x[0], x[1], {}, window(3, 2), 2))},
  {"conv_free", {"float[1, 2, h, w]", "float[3, 2, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(2, 1)))},
  {"conv_groups", {"float[2, 6, 5, 5]", "float[9, 2, 3, 3]"}, CASE_OF(sigmoid(conv(x[0], x[1], {}, window(1, 1), 3)))},
  {"conv_wide_groups", {"float[1, 8, 5, 4]", "float[16, 4, 2, 2]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1), 2))},
  {"conv_packed_groups", {"float[1, 4, 5, 5]"}, CASE_OF(biased(conv(x[0], fixed(x[0], {32, 2, 3, 3}), {}, {}, 2), fixed(x[0], {32})))},
  {"conv_1d", {"float[2, 3, 17]", "float[4, 3, 5]"}, CASE_OF(conv(x[0], x[1], {}, {.stride = {2}, .pad_before = {1}, .pad_after = {2}}))},
  {"conv_3d", {"float[1, 2, 4, 5, 6]", "float[3, 2, 2, 3, 2]"}, CASE_OF(conv(x[0], x[1], {}, {.stride = {1, 2, 1}, .pad_before = {0, 1, 1}, .pad_after = {1, 0, 1}}))},
  {"conv_doubles", {"f64[2, 4, 9, 8]", "f64[6, 2, 3, 2]"}, CASE_OF(relu(conv(x[0], x[1], {}, window(1, 1), 2))), 1e-14},
  {"conv_many_pixels", {"float[3, 2, 16, 15]", "float[18, 2, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1)))},
  {"winograd_small", {"f32[1, 32, 7, 8]"}, CASE_OF(relu(conv(x[0], fixed(x[0], {48, 32, 3, 3}), {}, window(1, 1)))), 1e-5},
  {"winograd_staged", {"f32[2, 48, 13, 14]"}, CASE_OF(sigmoid(conv(x[0], fixed(x[0], {32, 48, 3, 3})) * 0.125)), 2e-5},
  {"winograd_fused", {"f32[2, 32, 31, 30]"},
   CASE_OF(relu(biased(conv(x[0], fixed(x[0], {32, 32, 3, 3}), {}, window(1, 1)), fixed(x[0], {32})) + relu(x[0]))), 2e-5},
  {"winograd_in_training", {"float[3, 16, 15, 14]", "float[16, 16, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1))), 2e-5},
  {"winograd_in_training_wide", {"float[9, 80, 4, 6]", "float[16, 80, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1))), 2e-5},
  {"winograd_gradient_in_parts", {"float[2, 16, 33, 35]", "float[16, 16, 3, 3]"}, CASE_OF(conv(x[0], x[1])), 2e-5},
  {"conv_narrow_groups", {"float[2, 20, 5, 17]", "float[20, 4, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1), 5))},
  {"conv_narrow_groups_of_any_window", {"float[1, 6, 5, 9]", "float[6, 2, 2, 4]"}, CASE_OF(conv(x[0], x[1], {}, window(2, 1), 3))},
  {"depthwise_of_5", {"float[2, 17, 6, 19]", "float[17, 1, 5, 5]"}, CASE_OF(conv(x[0], x[1], {}, window(2, 2), 17))},
  {"depthwise_of_any_window", {"float[1, 3, 6, 47]", "float[3, 1, 2, 11]"}, CASE_OF(conv(x[0], x[1], {}, window(3, 5), 3))},
  {"conv_narrow_groups_of_a_long_row", {"float[1, 12, 40]", "float[12, 4, 4]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 3, 2), 3))},
  {"depthwise_multiplied_3d", {"float[2, 7, 3, 4, 9]", "float[21, 1, 2, 3, 3]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1), 7))},
  {"depthwise_of_7", {"float[1, 3, 8, 22]", "float[3, 1, 7, 7]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 3), 3))},
  {"depthwise", {"float[1, 19, 9, 23]", "float[19, 1, 3, 3]", "float[19]"},
   CASE_OF(clip(biased(conv(x[0], x[1], {}, window(1, 1), 19), x[2]), 0, 1))},
  {"depthwise_many_pixels", {"float[1, 2, 18, 17]", "float[4, 1, 2, 2]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 1), 2))},
  {"depthwise_strided", {"float[2, 8, 7, 33]", "float[8, 1, 3, 3]"}, CASE_OF(tanh(conv(x[0], x[1], {}, window(2, 1), 8)))},
  {"depthwise_dilated", {"float[1, 5, 9, 8]", "float[5, 1, 5, 5]"}, CASE_OF(conv(x[0], x[1], {}, window(1, 4, 2), 5) + x[0])},
  {"depthwise_long", {"f32[2, 9, 601]", "f32[9, 1, 3]"}, CASE_OF(tanh(conv(x[0], x[1], {}, {.stride = {2}, .pad_before = {1}, .pad_after = {2}}, 9)))},
  {"average_pool_long", {"f32[1, 20, 777]"}, CASE_OF(avg_pool(x[0], {4}, {.stride = {1}, .dilation = {2}, .pad_before = {3}, .pad_after = {3}}, false))},
  {"max_pool", {"float[3, 19, 21, 20]"}, CASE_OF(max_pool(x[0], {3, 3}, window(2, 1)))},
  {"max_pool_dilated", {"float[1, 3, 9, 8]"}, CASE_OF(max_pool(x[0], {2, 3}, window(1, 1, 2)))},
  {"max_pool_not_finite", {"f32[1, 2, 6, 6]"}, CASE_OF(max_pool(spoiled(x[0]), {2, 2}, window(2, 0)))},
  {"max_pool_ties", {"float[1, 9, 4, 4]"}, CASE_OF(max_pool(relu(x[0]), {2, 2}, window(2, 0)))},
  {"average_pool", {"float[2, 9, 7, 6]"}, CASE_OF(avg_pool(x[0], {3, 2}, window(2, 1)))},
  {"max_pool_of_all", {"float[1, 2, 150, 131]"}, CASE_OF(max_pool(x[0], {150, 131}, window(1, 0)))},
  {"max_pool_sparse", {"float[1, 2, 23, 20]"}, CASE_OF(max_pool(x[0], {2, 3}, window(2, 1, 6)))},
  {"average_pool_wide", {"float[2, 3, 12, 11]"}, CASE_OF(avg_pool(x[0], {7, 6}, window(1, 3), false))},
  {"average_pool_inside", {"float[1, 3, 4, 5, 6]"}, CASE_OF(avg_pool(x[0], {2, 3, 3}, {.stride = {1}, .pad_before = {1, 1, 1}, .pad_after = {0, 1, 2}}, false))},

  // Rows.
  {"softmax", {"float[70, 131]"}, CASE_OF(softmax(x[0] * 5))},
  {"softmax_first_axis", {"float[5, 3]"}, CASE_OF(log_softmax(x[0] * 30, 0))},
  {"softmax_not_finite", {"f32[5, 9]"}, CASE_OF(softmax(spoiled(x[0])))},
  {"softmax_long", {"f32[5, 9001]"}, CASE_OF(softmax(where(less(iota(x[0].type(), 1), iota(x[0].type(), 0) * 2500), -std::numeric_limits<double>::infinity(), x[0] * 5)))},
  {"layer_norm_long", {"f32[2, 9001]", "f32[9001]"}, CASE_OF(layer_norm(x[0] + iota(x[0].type(), 1) * 1e-3, x[1], x[1]))},
  {"layer_norm", {"float[150, 45]", "float[45]", "float[45]"}, CASE_OF(layer_norm(x[0], x[1], x[2]))},
  {"layer_norm_residual", {"float[2, 190, 70]", "float[70]"}, CASE_OF(x[0] + layer_norm(x[0], x[1], -x[1]))},
  {"layer_norm_large_mean", {"f32[4, 250]", "f32[250]"}, CASE_OF(layer_norm(x[0] + 40000, x[1], x[1]))},
  {"batch_norm", {"float[3, 5, 4]", "float[5]", "float[5]"}, CASE_OF(batch_norm(x[0], x[1], positive(x[2]), x[1], x[2]))},
  {"batch_norm_training", {"float[n, 9, 4, 5]", "float[9]", "float[9]"},
   CASE_OF(batch_norm(x[0], fixed(x[0], {9}), fixed(x[0], {9}), x[1], x[2], {.training = true}))},
  {"attention", {"float[2, 3, 29, 9]", "float[2, 3, 19, 9]", "float[2, 3, 19, 5]", "float[2, 1, 1, 19]"},
   CASE_OF(attention(x[0], x[1], x[2], x[3], {.scale = 0.7}))},
  {"attention_one_head", {"float[1, 1, 60, 16]", "float[60, 60]"}, CASE_OF(attention(x[0], x[0], x[0], transpose(x[1], {1, 0}), {.scale = 0.25}))},
  {"attention_unbiased", {"float[1, 2, 1, 8]", "float[1, 2, 5, 8]"}, CASE_OF(attention(x[0], x[1], x[1], {}, {.scale = 1}))},
  {"attention_grouped", {"float[2, 6, 7, 8]", "float[2, 2, 9, 8]"}, CASE_OF(ops::attend(x[0], x[1], x[1] * 2, {}, {.scale = 0.5}))},
  {"attention_decoding", {"float[2, 4, 2, 19]", "float[2, 2, 77, 19]", "float[77]"}, CASE_OF(ops::attend(x[0], x[1], -x[1], x[2], {}))},
  {"attention_counted", {"f32[2, 4, 1, 64]", "f32[2, 2, 90, 64]", "f32[2, 1, 1, 150]"}, CASE_OF(counted(x, 83))},
  {"attention_counted_many", {"f32[1, 2, 30, 8]", "f32[1, 1, 90, 8]", "f32[30, 150]"}, CASE_OF(counted(x, 67))},
  {"attention_counted_none", {"f32[1, 2, 2, 8]", "f32[1, 1, 90, 8]", "f32[1]"}, CASE_OF(counted(x, -4))},
  {"rms_norm_rows", {"float[150, 45]", "float[45]"}, CASE_OF(rms_norm(x[0], x[1], 1e-3))},
  {"rms_norm_long", {"f32[2, 9001]"}, CASE_OF(rms_norm(x[0]))},
  {"rotated_halves", {"float[40, 9, 2, 37]", "float[40, 1, 2, 37]", "float[40, 1, 2, 37]"}, CASE_OF(crossed(x, 2))},
  {"rotated_neighbours", {"float[3, 5, 19, 2]", "float[3, 1, 19, 1]", "float[3, 1, 19, 2]"}, CASE_OF(crossed(x, 3))},
  {"attention_wide", {"f32[1, 2, 18, 40]", "f32[1, 1, 70, 40]", "f32[1, 1, 70, 135]"}, CASE_OF(ops::attend(x[0], x[1], x[2], {}, {.scale = 0.2}))},
  {"attention_one_wide_query", {"f32[2, 2, 1, 21]", "f32[2, 1, 70, 21]", "f32[2, 1, 70, 135]", "f32[70]"}, CASE_OF(ops::attend(x[0], x[1], x[2], x[3], {.scale = 0.2}))},
  {"attention_many_keys", {"f32[1, 2, 3, 4]", "f32[1, 2, 1100, 4]", "f32[3, 1100]"},
   CASE_OF(ops::attend(x[0], x[1], x[1] + 1, masking(x[2]), {.zero_masked_rows = true}))},
  {"attention_long_cache", {"f32[3, 1, 1, 4]", "f32[3, 1, 1100, 4]"}, CASE_OF(ops::attend(spoiled(x[0]), x[1], x[1] + 1, {}, {.zero_nan_rows = true}))},
  {"attention_masked_rows", {"float[1, 2, 5, 8]", "f32[5, 5]"},
   CASE_OF(ops::attend(x[0], x[0], x[0], masking(cast(x[1], x[0].dtype())), {.zero_masked_rows = true}))},
  {"attention_nan_rows", {"f32[1, 1, 5, 8]", "f32[5, 5]"},
   CASE_OF(ops::attend(spoiled(x[0]), x[0], x[0], masking(x[1]), {.zero_nan_rows = true}))},
  {"attention_causal", {"float[1, 2, 41, 6]", "float[1, 1, 53, 6]"}, CASE_OF(ops::attend(x[0], x[1], -x[1], {}, {.scale = 0.5, .causal = true}))},
  {"attention_causal_padded", {"float[2, 1, 37, 4]", "float[2, 1, 35, 4]", "f32[2, 1, 1, 35]"},
   CASE_OF(ops::attend(x[0], x[1], x[1] + 1, where(less(iota(x[2].type(), 3), 17), -HUGE_VAL, cast(x[2], x[0].dtype())), {.zero_masked_rows = true, .causal = true}))},
  {"attention_in_parts", {"float[1, 3, 90, 3]", "float[1, 1, 20, 3]", "float[1, 1, 20, 70]", "f32[90, 1]"},
   CASE_OF(ops::attend(x[0], x[1], x[2], cast(x[3], x[0].dtype()), {.scale = 0.5}))},
  {"cross_entropy", {"float[n, 5, 11]", "i64[n, 5]"}, CASE_OF(cross_entropy(x[0] * 6, x[1]))},
  {"cross_entropy_long", {"f32[2, 9001]", "i64[2]"}, CASE_OF(cross_entropy(x[0] * 6, x[1]))},
  {"mse", {"float[n, 4]", "float[n, 4]"}, CASE_OF(mse(x[0], x[1]))},
  {"adam", {"f32[9001]", "f32[9001]", "f32[9001]", "i64[]"}, [](const Values& x) {
     static const Op kAdam{.name = "adam", .primitive = &primitives::kAdam};
     const Value updated = make(kAdam, {x[0], x[1], positive(x[1]), x[2], ops::scalar(DType::kF32, 0.1), x[3] + 1},
                                {{"beta1", 0.9}, {"beta2", 0.99}, {"epsilon", 1e-3}, {"decay", 0.5}});
     return concatenate(updated.node().results(), 0);
   }},
};
// clang-format on

#undef CASE_OF

}  // namespace spool::testing
