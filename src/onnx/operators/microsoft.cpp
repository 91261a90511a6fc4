// The operators of ONNX Runtime's own domain that its optimisers and quantisers leave in a model.
#include "onnx/operators/microsoft.hpp"

#include "onnx/operators/families.hpp"
#include "onnx/operators/named_activations.hpp"
#include "onnx/operators/normalization.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/products.hpp"
#include "onnx/operators/quantization.hpp"
#include "onnx/operators/windows.hpp"
#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace microsoft {
namespace {

constexpr float kEpsilon = 1e-12F;

Replacement convert_skip_layer_norm(Call& c) {
  const double epsilon = c.real("epsilon", kEpsilon);
  const Value total = plus_optional(c[0], c.optional(4)) + c[1];
  const ops::Moments moments(cast(total, DType::kF32), {-1}, epsilon);
  return Values{layer_normalize(total, c[2], c.optional(3), -1, epsilon), moments.average,
                moments.inverse_deviation, total};
}

Replacement convert_skip_rms_norm(Call& c) {
  const double epsilon = c.real("epsilon", kEpsilon);
  const Value total = plus_optional(c[0], c.optional(3)) + c[1];
  const Value inverse = cast(inverse_rms(total, -1, epsilon), DType::kF32);
  return Values{rms_normalize(total, -1, epsilon) * c[2], full(inverse.type(), 0), inverse, total};
}

Replacement convert_rms_norm(Call& c) {
  c.ignore("stash_type");
  const std::int64_t axis = c.integer("axis", -1);
  const double epsilon = c.real("epsilon", 1e-5F);
  return Values{cast(rms_normalize(c[0], axis, epsilon), c[1].dtype()) * c[1],
                inverse_rms(c[0], axis, epsilon)};
}

Replacement convert_embed_layer_norm(Call& c) {
  c.ignore("mask_index_type");
  const Value ids = of_rank(c[0], 2);
  const Value places = c.has_input(8) ? take(c[3], c[8], 0) : ops::narrow(c[3], 0, 0, ids.size(1));
  Value total = take(c[2], ids, 0) + places;
  if (c.has_input(1)) total = total + take(c[4], c[1], 0);
  const Value lengths = c.has_input(7) ? sum(cast(equal(c[7], 1), DType::kI32), Ints{1})
                                       : full(Type::with_sizes(DType::kI32, {ids.size(0)}), 0);
  return Values{layer_normalize(total, c[5], c[6], -1, c.real("epsilon", kEpsilon)), lengths,
                total};
}

Replacement convert_fused_matmul(Call& c) {
  const auto operand = [&](std::size_t number, const std::string& letter) {
    const Value x = c.flag("transBatch" + letter) ? ops::move_axis(c[number], 0, -2) : c[number];
    return c.flag("trans" + letter) && x.rank() > 1 ? ops::transpose_matrices(x) : x;
  };
  return scaled(matmul(operand(0, "A"), operand(1, "B")), c.real("alpha", 1));
}

/// x after the activation that the node names, if any.
Value activated(Call& c, const Value& x, std::optional<float> alpha, std::optional<float> beta) {
  const std::optional<std::string> name = c.find<std::string>("activation");
  if (!name) return x;
  NamedActivation activation = activation_named(*name);
  if (alpha) activation.alpha = *alpha;
  if (beta) activation.beta = *beta;
  return activation(x);
}

Replacement convert_fused_gemm(Call& c) {
  return activated(c, gemm(c), c.find<float>("activation_alpha"), c.find<float>("activation_beta"));
}

Replacement convert_fused_conv(Call& c) {
  const auto given = c.find<std::vector<float>>("activation_params");
  const auto parameter = [&](std::size_t number) {
    return given && number < given->size() ? std::optional((*given)[number]) : std::nullopt;
  };
  const Value y = plus_optional(convolve(c, c[0], c[1], c.optional(2)), c.optional(3));
  return activated(c, y, parameter(0), parameter(1));
}

/// The real numbers of the quantised tensor that starts at this input.
Value dequantized(const Call& c, std::size_t first) { return per_tensor(c, first).real(); }

// clang-format off
constexpr Operator kMicrosoftOperators[] = {
    {"SimplifiedLayerNormalization", convert_rms_norm},
    {"com.microsoft.Attention", convert_attention},
    {"com.microsoft.BiasGelu", [](Call& c) -> Replacement { return gelu(c[0] + c[1]); }},
    {"com.microsoft.DequantizeLinear", convert_dequantize_linear},
    {"com.microsoft.DynamicQuantizeLSTM", convert_dynamic_quantize_lstm},
    {"com.microsoft.DynamicQuantizeMatMul", convert_dynamic_quantize_matmul},
    {"com.microsoft.EmbedLayerNormalization", convert_embed_layer_norm},
    {"com.microsoft.FastGelu", [](Call& c) -> Replacement {
       return gelu_tanh(plus_optional(c[0], c.optional(1))); }},
    {"com.microsoft.FusedConv", convert_fused_conv},
    {"com.microsoft.FusedGemm", convert_fused_gemm},
    {"com.microsoft.FusedMatMul", convert_fused_matmul},
    {"com.microsoft.GatherBlockQuantized", convert_gather_block_quantized},
    {"com.microsoft.Gelu", [](Call& c) -> Replacement { return gelu(c[0]); }},
    {"com.microsoft.GroupQueryAttention", convert_group_query_attention},
    {"com.microsoft.MatMulBnb4", convert_matmul_bnb4},
    {"com.microsoft.MatMulIntegerToFloat", convert_matmul_integer_to_float},
    {"com.microsoft.MatMulNBits", convert_matmul_n_bits},
    {"com.microsoft.MultiHeadAttention", convert_multi_head_attention},
    {"com.microsoft.QAttention", convert_quantized_attention},
    {"com.microsoft.QGemm", convert_quantized_gemm},
    {"com.microsoft.QLinearAdd", [](Call& c) -> Replacement {
       return quantized_by(c, 6, dequantized(c, 0) + dequantized(c, 3), c[0].dtype()); }},
    {"com.microsoft.QLinearAveragePool", convert_quantized_average_pool},
    {"com.microsoft.QLinearConcat", convert_quantized_concat},
    {"com.microsoft.QLinearGlobalAveragePool", convert_quantized_global_average_pool},
    {"com.microsoft.QLinearLeakyRelu", [](Call& c) -> Replacement {
       NamedActivation leaky = activation_named("LeakyRelu");
       leaky.alpha = c.real("alpha", 0.01F);
       return quantized_by(c, 3, leaky(dequantized(c, 0)), c[0].dtype()); }},
    {"com.microsoft.QLinearMul", [](Call& c) -> Replacement {
       return quantized_by(c, 6, dequantized(c, 0) * dequantized(c, 3), c[0].dtype()); }},
    {"com.microsoft.QLinearSigmoid", [](Call& c) -> Replacement {
       return quantized_by(c, 3, sigmoid(dequantized(c, 0)), c[0].dtype()); }},
    {"com.microsoft.QLinearSoftmax", convert_quantized_softmax},
    {"com.microsoft.QLinearWhere", [](Call& c) -> Replacement {
       return quantized_by(c, 7, where(c[0], dequantized(c, 1), dequantized(c, 4)), c[1].dtype()); }},
    {"com.microsoft.QuantizeLinear", convert_quantize_linear},
    {"com.microsoft.QuickGelu", [](Call& c) -> Replacement {
       return c[0] * sigmoid(scaled(c[0], c.real("alpha", 1.702F))); }},
    {"com.microsoft.RotaryEmbedding", convert_rotary_embedding},
    {"com.microsoft.SkipLayerNormalization", convert_skip_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", convert_skip_rms_norm},
};
// clang-format on

}  // namespace
}  // namespace microsoft

const Family kMicrosoftFamily{"ONNX Runtime's own", microsoft::kMicrosoftOperators};

}  // namespace spool::onnx
