// Weights that are quantised in blocks, and packed several to a byte.
#include "onnx/operators/microsoft.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/quantization.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"

namespace spool::onnx::microsoft {
namespace {

/// What the codes of bitsandbytes stand for: its 4-bit floats, then its "normal floats".
constexpr float kCodebooks[2][16] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1,
     -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}};

std::int64_t read_bits(Call& c) {
  const std::int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("it takes 2, 4 or 8 bits, not {}", bits);
  return bits;
}

/// The numbers in the bytes of the last axis, low bits first unless `high_first`.
Value unpack(const Value& bytes, std::int64_t bits, bool high_first = false) {
  if (bytes.dtype() != DType::kU8) fail("{} must be packed in u8", bytes.type());
  Sizes sizes = bytes.sizes();
  sizes[resolve_axis(-1, sizes.size())] = bytes.size(-1) * (8 / bits);
  const Value offsets = ops::indices_up_to(8 / bits, DType::kU8) * bits;
  const Value shifted =
      right_shift(expand_dims(bytes, {-1}), high_first ? 8 - bits - offsets : offsets);
  return reshape(bitwise_and(shifted, (1 << bits) - 1), sizes);
}

/// Input 0, whose last axis must be as the attribute K says.
Value left_operand(Call& c) {
  return ops::require(c[0], {c[0].size(-1), positive(c, "K"), "the last axis must be K"});
}

}  // namespace

Replacement convert_matmul_n_bits(Call& c) {
  refuse_input(c, 4, "g_idx");
  c.ignore("accuracy_level");  // It allows less than f32, and does not ask for it.
  const Value a = left_operand(c);
  const std::int64_t bits = read_bits(c);
  const std::int64_t block = positive(c, "block_size");
  const Size columns = positive(c, "N");
  const Size blocks = (Size(positive(c, "K")) - 1) / block + 1;

  Value zeros = c.has_input(3) ? reshape(c[3], {columns, -1}) : Value();
  if (zeros && !is_float(zeros.dtype())) {
    zeros = cast(ops::narrow(unpack(zeros, bits), 1, 0, blocks), c[2].dtype());
  }
  const Value y = ops::matmul_blocks(a, reshape(c[1], {columns, blocks, Size(block) * bits / 8}),
                                     reshape(c[2], {columns, blocks}), zeros, bits, block);
  return plus_optional(y, c.optional(5));
}

Replacement convert_matmul_bnb4(Call& c) {
  c.ignore("training_mode");
  const std::int64_t kind = c.get<std::int64_t>("quant_type");
  if (kind != 0 && kind != 1) fail("there is no quant_type {}", kind);
  const Sizes sizes{positive(c, "N"), positive(c, "K")};
  const Size count = sizes[0] * sizes[1];
  const Value codes = ops::narrow(unpack(flatten(c[1]), 4, true), 0, 0, count);
  const Value codebook =
      constant_list<float>({std::begin(kCodebooks[kind]), std::end(kCodebooks[kind])});
  const Value scales =
      over_blocks(ops::widened(flatten(c[2])), 0, positive(c, "block_size"), count);
  const Value weights =
      reshape(cast(take(codebook, cast(codes, DType::kI32), 0) * scales, c[0].dtype()), sizes);
  return matmul(c[0], c.flag("transB", true) ? ops::transpose_matrices(weights) : weights);
}

Replacement convert_gather_block_quantized(Call& c) {
  const std::size_t rank = c[0].rank();
  const auto along = static_cast<std::int64_t>(resolve_axis(c.integer("gather_axis", 0), rank));
  const auto across = static_cast<std::int64_t>(resolve_axis(c.integer("quantize_axis", 1), rank));
  const std::int64_t block = positive(c, "block_size", 128);
  const std::int64_t bits = read_bits(c);
  const bool packed = c[0].dtype() == DType::kU8;
  if (packed && bits < 8 && along + 1 == static_cast<std::int64_t>(rank)) {
    fail("it cannot gather along the axis that is packed");
  }

  // Only what is gathered is unpacked, so the table stays small.
  const Value codes = packed ? unpack(take(c[0], c[1], along), bits) : take(c[0], c[1], along);
  const auto for_each_code = [&](const Value& table) {
    if (along == across) {
      const Value rows = ops::checked_indices(c[1], c[0].size(along));
      return take(table, ops::div_truncating(rows, block), along);
    }
    const std::int64_t axis = across < along ? across : across - static_cast<std::int64_t>(rank);
    return over_blocks(take(table, c[1], along), axis, block, codes.size(axis));
  };
  Value zero = packed ? ops::scalar(DType::kU8, 1 << (bits - 1)) : Value();
  if (c.has_input(3))
    zero = for_each_code(packed ? ops::narrow(unpack(c[3], bits), -1, 0, c[2].size(-1)) : c[3]);
  return cast(Quantized{codes, for_each_code(of_rank(c[2], rank)), zero}.real(), c[2].dtype());
}

}  // namespace spool::onnx::microsoft
