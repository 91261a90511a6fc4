// Quantisation.
//
// `scale` and `zero_point` are f32, and have the axes of x but `axis`: all the elements along that
// share them. Both directions multiply, so a round trip passes s to one and 1 / s to the other.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// x × scale in i8, or x × scale + zero_point in u8: rounded with ties to even, and saturated. NaN
/// gives 0.
SPOOL_API Value quantize(const Value& x, const Operand& scale,
                         const std::optional<Operand>& zero_point = {}, const AxisRef& axis = -1);
/// (q - zero_point) × scale, in f32.
SPOOL_API Value dequantize(const Value& q, const Operand& scale,
                           const std::optional<Operand>& zero_point = {}, const AxisRef& axis = -1);

enum class MxFormat : std::uint8_t {
  kE4m3,  ///< Eight bits, up to 448.
  kE2m1,  ///< Four bits, up to 6. Two share a byte along the last axis, the first in its low half.
};

enum class ScaleRounding : std::uint8_t {
  kUp,    ///< The least scale at which nothing finite clips.
  kDown,  ///< The rule of OCP MX 1.0, by which the largest elements may clip.
};

/// Both are u8. A scale e stands for 2 to the power e - 127, and 255 for NaN.
struct Microscaled {
  Value codes;
  Value scales;
};

/// Cuts an axis into blocks of 32, of which the last may be short. Each block gets a power of two
/// as its scale, and each element a small float.
SPOOL_API Microscaled quantize_mx(const Value& x, MxFormat format = MxFormat::kE4m3,
                                  ScaleRounding scale_rounding = ScaleRounding::kDown,
                                  const AxisRef& axis = -1);
/// The numbers, in f32, that `quantize_mx` has encoded. With `e2m1` the last axis has an even
/// length, as a byte does not say whether its second half is used.
SPOOL_API Value dequantize_mx(const Value& codes, const Value& scales,
                              MxFormat format = MxFormat::kE4m3, const AxisRef& axis = -1);

}  // namespace spool
