// Single elements in a kernel's text.
//
// The library has `OP_T` for each scalar operator and each type T in which it is computed, with the
// operator's exact meaning: `exp_f32(x)`, `max_f32(a, b)`, `less_i64(a, b)`. It also has
// `T_of_U(x)` between those types, `is_nan_T(x)`, `infinity_T()`, `low_half_T(x)` and
// `high_half_T(x)` as u32, `T_of_halves(low, high)`, and `mul_high_u32(a, b)`.
#pragma once

#include <span>
#include <string>

#include "core/expression.hpp"

namespace spool::gpu {

enum class Dialect : std::uint8_t { kWgsl, kCuda };

/// The type in which an element is computed: bool, i32, u32, i64, u64, f32 or f64.
std::string_view register_type(DType dtype);

// Each of these makes the text of an expression from those of its operands.

std::string literal(Scalar value, DType dtype);
/// From an element's bits in memory, and back, which rounds or wraps.
std::string decoded(DType dtype, const std::string& bits);
std::string encoded(DType dtype, const std::string& value);
/// The nearest value of the element type, still in its register's type.
std::string rounded(DType dtype, const std::string& value);
/// As `evaluate`.
std::string applied(ScalarOp op, DType operand, DType result,
                    std::span<const std::string> operands);

/// The functions of the library that the text calls, and those that they call, in the common
/// language but for what only the dialect can say.
std::string library_for(std::string_view text, Dialect dialect);

}  // namespace spool::gpu
