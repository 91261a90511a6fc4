// The library's functions of floats, and its conversions, in the form that library.cpp describes.
#pragma once

#include <string_view>

namespace spool::gpu {

inline constexpr std::string_view kFloats = R"(
// A parameter keeps these from being constant expressions, which in WGSL must be finite.
fn decode_f32(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn encode_f32(x: f32) -> u32 { return bitcast<u32>(x); }
fn infinity_f32() -> f32 { return decode_f32(0x7f800000u); }
fn nan_f32() -> f32 { return decode_f32(0x7fc00000u); }
fn power_of_two_f32(n: i32) -> f32 { return bitcast<f32>(u32(n + 127) << 23u); }

// The magnitude of a finite x is `significand_f32(x)` times 2 to the `exponent_f32(x) - 150`.
fn sign_bit_f32(x: f32) -> u32 { return bitcast<u32>(x) & 0x80000000u; }
fn magnitude_f32(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn exponent_f32(x: f32) -> u32 { return max(magnitude_f32(x) >> 23u, 1u); }
fn significand_f32(x: f32) -> u32 { return magnitude_f32(x) - ((exponent_f32(x) - 1u) << 23u); }
fn negate_if_f32(x: f32, condition: bool) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ (u32(condition) << 31u));
}

@ f32 f64
fn is_nan_$(x: $) -> bool { return x != x; }
fn is_infinite_$(x: $) -> bool { return abs_$(x) == infinity_$(); }
fn bool_of_$(x: $) -> bool { return x != $(0); }
fn neg_$(x: $) -> $ { return -x; }
fn add_$(a: $, b: $) -> $ { return a + b; }
fn sub_$(a: $, b: $) -> $ { return a - b; }
fn mul_$(a: $, b: $) -> $ { return a * b; }
fn div_$(a: $, b: $) -> $ { return a / b; }
fn max_$(a: $, b: $) -> $ { return select(a, b, is_nan_$(b) || less_$(a, b)); }
fn min_$(a: $, b: $) -> $ { return select(a, b, is_nan_$(b) || less_$(b, a)); }
fn relu_$(x: $) -> $ { return select(x, $(0), less_$(x, $(0))); }
fn rsqrt_$(x: $) -> $ { return $(1) / sqrt_$(x); }
fn sigmoid_$(x: $) -> $ {
  let small = exp_$(-abs_$(x));
  return select($(1), small, x < $(0)) / ($(1) + small);
}

fn gelu_f32(x: f32) -> f32 { return 0.5f * x * (1.0f + erf_f32(x * 0.707106781f)); }
// In the tail, x meets the exponential while that is still e^32 times too large, and so normal.
fn silu_f32(x: f32) -> f32 {
  let is_tail = less_f32(x, -80.0f);
  let far = max(x, -128.0f);
  let e = exp_f32(select(-x, far + 32.0f, is_tail));
  return select(x / (1.0f + e), far * e * 1.26641655e-14f, is_tail);
}
)";

inline constexpr std::string_view kConversions = R"(
@ i32 u32 i64 u64 f32 f64
fn $_of_bool(x: bool) -> $ { return $_of_u32(u32(x)); }
fn $_of_i32(x: i32) -> $ { return $(x); }
fn $_of_u32(x: u32) -> $ { return $(x); }
fn $_of_i64(x: i64) -> $ { return $(x); }
fn $_of_u64(x: u64) -> $ { return $(x); }

// To an integer: toward zero, keeping the low bits, of which NaN and the infinities have none.
@ 32 64
fn truncate_u$_of_f32(x: f32) -> u$ {
  let digits = u$_of_u32(significand_f32(x));
  let whole = or_u$(up_u$(digits, exponent_f32(x) - 150u), down_u$(digits, 150u - exponent_f32(x)));
  return negate_if_u$(whole, sign_bit_f32(x) != 0u);
}
// Where a float's infinity goes.
fn end_u$(is_upper: bool) -> u$ { return u$_of_i32(-i32(is_upper)); }
fn end_i$(is_upper: bool) -> i$ {
  return i$_of_u$(xor_u$(end_u$(is_upper), up_u$(u$_of_u32(1u), $u - 1u)));
}
@ i32 u32
fn $_of_f32(x: f32) -> $ {
  return select($(truncate_u32_of_f32(x)), end_$(sign_bit_f32(x) == 0u), is_infinite_f32(x));
}
@ i64 u64
fn $_of_f32(x: f32) -> $ {
  return select($(truncate_u64_of_f32(x)), end_$(sign_bit_f32(x) == 0u), is_infinite_f32(x));
}
@ f32 f64
fn narrow_i32_of_$(x: $, spare: u32) -> i32 {
  let whole = i32_of_$(x);
  return select(wrap_i32(whole, spare), whole >> spare, is_infinite_$(x));
}

// On the way to a narrower float. The last bit is set if any beyond it was, so that rounding the
// result is like rounding only once.
fn f32_of_leading_bits(x: u64, dropped: u32) -> f32 {
  let kept = down_u64(x, dropped);
  let is_inexact = !equal_u64(up_u64(kept, dropped), x);
  return f32(u32_of_u64(kept) | u32(is_inexact)) * power_of_two_f32(i32(dropped));
}
@ 32 64
fn odd_f32_of_u$(x: u$) -> f32 {
  return f32_of_leading_bits(u64_of_u$(x), max(exponent_f32(f32_of_u$(x)), 150u) - 150u);
}
fn odd_f32_of_i$(x: i$) -> f32 {
  return negate_if_f32(odd_f32_of_u$(magnitude_i$(x)), is_negative_i$(x));
}

// These do not follow `kNarrowFloat`. The first has the exponent of an f32.
fn decode_bf16(code: u32) -> f32 { return bitcast<f32>(code << 16u); }

// An exponent alone: a positive power of two, or NaN. A tie rounds up.
fn decode_f8e8m0(code: u32) -> f32 {
  return bitcast<f32>((code << 23u) | select(0u, 0x400000u, code == 0u || code == 255u));
}
fn encode_f8e8m0(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  let nearest = select((bits + 0x400000u) >> 23u, 0u, bits < 0x600000u);
  return select(nearest, 255u, bits == 0u || bits >= 0x7f800000u);
}
)";

/// To be formatted for each float with a sign bit, a biased exponent and `point` bits of fraction.
/// The other fields are its codes for those values.
inline constexpr std::string_view kNarrowFloat = R"(
fn decode_{name}(code: u32) -> f32 {{
  let size = code & ({sign}u - 1u);
  let is_negative = (code & {sign}u) != 0u;
  let subnormal = f32(size) * power_of_two_f32(1 - {bias} - {point});
  var bits = (size << (23u - {point}u)) + ((127u - {bias}u) << 23u);
  bits = select(bits, bitcast<u32>(subnormal), (size >> {point}u) == 0u);
  bits = select(bits, 0x7f800000u | (size << (23u - {point}u)), size > {largest}u);
  let is_nan = {minus_zero}u == 0u && is_negative && size == 0u;
  return select(negate_if_f32(bitcast<f32>(bits), is_negative), nan_f32(), is_nan);
}}
fn encode_{name}(x: f32) -> u32 {{
  let least = 128u - {bias}u;
  let exponent = max(exponent_f32(x), least);
  let dropped = min(23u - {point}u + exponent - exponent_f32(x), 31u);
  let digits = significand_f32(x);
  let nearest = (digits + (1u << (dropped - 1u)) - 1u + ((digits >> dropped) & 1u)) >> dropped;
  // A significand that rounds up to 2 carries into the exponent, as it should.
  var size = ((exponent - least) << {point}u) + nearest;
  size = select(select(size, {infinity}u, size > {largest}u), {nan}u, is_nan_f32(x));
  return size | select(0u, select({sign}u, {minus_zero}u, size == 0u), sign_bit_f32(x) != 0u);
}}
)";

inline constexpr std::string_view kCudaFloats = R"(
@ floor sqrt exp exp2 expm1 log log2 log10 log1p erf erfc tanh sin cos atan
fn $_f32(x: f32) -> f32 { return ::$f(x); }
fn $_f64(x: f64) -> f64 { return ::$(x); }
@ pow copysign
fn $_f32(a: f32, b: f32) -> f32 { return ::$f(a, b); }
fn $_f64(a: f64, b: f64) -> f64 { return ::$(a, b); }
fn abs_f32(x: f32) -> f32 { return ::fabsf(x); }
fn abs_f64(x: f64) -> f64 { return ::fabs(x); }
fn round_f32(x: f32) -> f32 { return ::rintf(x); }
fn round_f64(x: f64) -> f64 { return ::rint(x); }
fn rem_f32(a: f32, b: f32) -> f32 { return ::fmodf(a, b); }
fn rem_f64(a: f64, b: f64) -> f64 { return ::fmod(a, b); }
fn gelu_f64(x: f64) -> f64 { return x / 2 * ::erfc(-x / 1.4142135623730951); }
fn silu_f64(x: f64) -> f64 { return max_f64(x, -1e300) / (1 + ::exp(-x)); }

fn decode_f64(bits: u64) -> f64 { return bitcast<f64>(bits); }
fn encode_f64(x: f64) -> u64 { return bitcast<u64>(x); }
fn f64_of_halves(low: u32, high: u32) -> f64 { return decode_f64(u64_of_halves(low, high)); }
fn low_half_f64(x: f64) -> u32 { return low_half_u64(encode_f64(x)); }
fn high_half_f64(x: f64) -> u32 { return high_half_u64(encode_f64(x)); }
fn infinity_f64() -> f64 { return f64(infinity_f32()); }
fn nan_f64() -> f64 { return f64(nan_f32()); }
fn f64_of_f32(x: f32) -> f64 { return f64(x); }
fn f32_of_f64(x: f64) -> f32 { return f32(x); }
fn odd_f32_of_f64(x: f64) -> f32 {
  let nearest = f32(x);
  if (f64(nearest) == x || x != x) { return nearest; }
  return decode_f32((encode_f32(nearest) - u32(abs_f64(nearest) > abs_f64(x))) | 1u);
}
@ i32 u32 i64 u64
fn $_of_f64(x: f64) -> $ {
  if (is_infinite_f64(x)) { return end_$(x > 0); }
  return x != x ? 0 : $(negate_if_u64(u64(::fmod(abs_f64(x), 18446744073709551616.0)), x < 0));
}
)";

}  // namespace spool::gpu
