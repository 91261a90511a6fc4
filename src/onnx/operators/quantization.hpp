// Linear quantisation, for ONNX's operators and for ONNX Runtime's.
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// Stands for (codes - zero) * scale.
struct Quantized {
  /// In f32 at least. The scale and the zero point must broadcast to the codes.
  Value real() const;

  Value codes;
  Value scale;
  Value zero;  ///< May be no value.
};

/// The codes, the one scale and the one zero point that are three inputs in a row.
Quantized per_tensor(const Call& c, std::size_t first);
/// The codes of x, by the one scale and the one zero point that are two inputs in a row.
Value quantized_by(const Call& c, std::size_t first, const Value& x, DType dtype);
/// To u8, over the range of x and 0.
Quantized quantize_dynamically(const Value& x);
/// From integers that count in `unit` to the codes of one scale and one zero point.
Value requantize(const Value& sums, const Value& unit, const Value& scale, const Value& zero);

/// A scale or zero point for each block along an axis, repeated for the `length` elements there.
Value over_blocks(const Value& x, std::int64_t axis, std::int64_t block, const Size& length);

/// The matrix product of two 8-bit tensors, in the type of a's scale. A scale or a zero point is
/// one number, or one for each row of a or column of b.
Value real_product(const Quantized& a, const Quantized& b);

Replacement convert_quantize_linear(Call& c);
Replacement convert_dequantize_linear(Call& c);

}  // namespace spool::onnx
