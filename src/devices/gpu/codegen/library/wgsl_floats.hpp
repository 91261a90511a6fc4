// Functions of f32 for WGSL, whose own are loose, and undefined at the edges. A driver may assume
// that no number is NaN or infinite, so these test bits; and it need not fuse `fma`, so a product
// that must be exact has short factors. docs/accuracy.md has the error of each.
#pragma once

#include <string_view>

namespace spool::gpu {

inline constexpr std::string_view kWgslFloats = R"(
fn is_nan_f32(x: f32) -> bool { return magnitude_f32(x) > 0x7f800000u; }
fn is_infinite_f32(x: f32) -> bool { return magnitude_f32(x) == 0x7f800000u; }
fn is_finite_f32(x: f32) -> bool { return magnitude_f32(x) < 0x7f800000u; }
fn bool_of_f32(x: f32) -> bool { return magnitude_f32(x) != 0u; }
fn are_ordered_f32(a: f32, b: f32) -> bool { return !(is_nan_f32(a) | is_nan_f32(b)); }
// In the order of the numbers. A card's own comparison takes a subnormal one for zero.
fn order_f32(x: f32) -> i32 {
  return select(i32(magnitude_f32(x)), -i32(magnitude_f32(x)), sign_bit_f32(x) != 0u);
}
fn equal_f32(a: f32, b: f32) -> bool { return (order_f32(a) == order_f32(b)) & !is_nan_f32(a); }
fn less_f32(a: f32, b: f32) -> bool {
  return (order_f32(a) < order_f32(b)) & are_ordered_f32(a, b);
}
fn less_equal_f32(a: f32, b: f32) -> bool {
  return (order_f32(a) <= order_f32(b)) & are_ordered_f32(a, b);
}
fn unless_nan_f32(x: f32, result: f32) -> f32 { return select(result, x, is_nan_f32(x)); }

// x itself, but a driver cannot see through it to turn (a + b) - a into b.
fn opaque_f32(x: f32) -> f32 { return select(x, nan_f32(), is_nan_f32(x)); }
fn add_f32(a: f32, b: f32) -> f32 { return opaque_f32(a + b); }
fn sub_f32(a: f32, b: f32) -> f32 { return opaque_f32(a - b); }
// A card multiplies by the reciprocal, which it takes for zero if the divisor is above 2^126.
fn div_f32(a: f32, b: f32) -> f32 {
  let scale = select(1.0f, 0.25f, magnitude_f32(b) >= 0x7e800000u);
  return opaque_f32(a * scale) / opaque_f32(b * scale);
}
fn neg_f32(x: f32) -> f32 { return negate_if_f32(x, true); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_f32(x)); }
fn copysign_f32(a: f32, b: f32) -> f32 { return bitcast<f32>(magnitude_f32(a) | sign_bit_f32(b)); }
fn floor_f32(x: f32) -> f32 { return floor(x); }
fn round_f32(x: f32) -> f32 { return copysign_f32(round(x), x); }
fn sqrt_f32(x: f32) -> f32 { return select(sqrt(x), nan_f32(), order_f32(x) < 0); }

// x 2^n, in two factors, as 2^n may be beyond the normal numbers.
fn scaled_f32(x: f32, n: i32) -> f32 {
  return x * power_of_two_f32(n >> 1u) * power_of_two_f32(n - (n >> 1u));
}
// The first 12 bits. The product of two such numbers is exact.
fn head_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xfffff000u); }
// The coefficients start with the constant.
fn cubic_f32(x: f32, a: f32, b: f32, c: f32, d: f32) -> f32 {
  return a + x * (b + x * (c + x * d));
}

// Long division of the significands, 8 bits at a time.
fn rem_f32(a: f32, b: f32) -> f32 {
  if (!is_finite_f32(a) | is_nan_f32(b) | !bool_of_f32(b)) { return nan_f32(); }
  if (magnitude_f32(a) < magnitude_f32(b)) { return a; }
  var rest = significand_f32(a) % significand_f32(b);
  for (var left = i32(exponent_f32(a) - exponent_f32(b)); left > 0; left -= 8) {
    rest = (rest << u32(min(left, 8))) % significand_f32(b);
  }
  return copysign_f32(scaled_f32(f32(rest), i32(exponent_f32(b)) - 150), a);
}

// e^(a + b) - 1, for a sum within ln(2) / 2 of 0.
fn expm1_of_small_f32(a: f32, b: f32) -> f32 {
  let r = a + b;
  let rest = cubic_f32(r, 1.0f / 120.0f, 1.0f / 720.0f, 1.0f / 5040.0f, 1.0f / 40320.0f);
  // The bound is never reached, but keeps a driver from merging this sum with the next.
  return min(a + (b + r * r * cubic_f32(r, 0.5f, 1.0f / 6.0f, 1.0f / 24.0f, rest)), 1.0f);
}
// e^(a + b) / 2^n - 1. The first part of ln(2) is short enough that its product with n is exact.
fn expm1_without_doublings_f32(a: f32, b: f32, n: f32) -> f32 {
  return expm1_of_small_f32(a - n * 0.693145752f, b - n * 1.42860677e-6f);
}
fn exp_of_sum_f32(a: f32, b: f32) -> f32 {
  let n = round((a + b) * 1.44269504f);
  return scaled_f32(1.0f + expm1_without_doublings_f32(a, b, n), i32(n));
}
fn exp2_of_sum_f32(a: f32, b: f32) -> f32 {
  let n = round(clamp(a + b, -160.0f, 160.0f));
  let r = head_f32(a - n + b);
  let rest = r * 3.19461849e-5f + (a - n - r + b) * 0.693147181f;
  let digits = 1.0f + expm1_of_small_f32(r * 0.693115234f, rest);
  return scaled_f32(select(1.0f, digits, abs(n) < 160.0f), i32(n));
}
fn exp_f32(x: f32) -> f32 {
  return unless_nan_f32(x, exp_of_sum_f32(clamp(x, -105.0f, 89.0f), 0.0f));
}
fn exp2_f32(x: f32) -> f32 { return unless_nan_f32(x, exp2_of_sum_f32(x, 0.0f)); }
fn expm1_f32(x: f32) -> f32 {
  let kept = clamp(x, -20.0f, 89.0f);
  let n = round(kept * 1.44269504f);
  // Half the result first, as 2^n may overflow where that does not.
  let power = power_of_two_f32(i32(n) - 1);
  let half = expm1_without_doublings_f32(kept, 0.0f, n) * power + (power - 0.5f);
  return select(2.0f * half, x, is_nan_f32(x) | (abs(x) < 0x1p-25f));
}
fn tanh_f32(x: f32) -> f32 {
  let grown = expm1_f32(2.0f * min(abs(x), 10.0f));
  return unless_nan_f32(x, copysign_f32(grown / (grown + 2.0f), x));
}

// |x| as (m, n), where it is m 2^n and m is within √2 of 1 either way.
fn split_f32(x: f32) -> vec2<f32> {
  let size = magnitude_f32(x);
  let is_subnormal = size < 0x800000u;
  let bits = i32(select(size, bitcast<u32>(f32(size)), is_subnormal));
  let n = (bits - 0x3f3504f3) >> 23u;
  return vec2<f32>(bitcast<f32>(bits - n * 0x800000), f32(n - 149 * i32(is_subnormal)));
}
// ln((1 + f) 2^n), where ln(1 + f) is 2 atanh(s).
fn log_of_split_f32(f: f32, n: f32) -> f32 {
  let s = f / (2.0f + f);
  let rest = s * s * cubic_f32(s * s, 2.0f / 3.0f, 2.0f / 5.0f, 2.0f / 7.0f, 2.0f / 9.0f);
  return n * 0.693145752f + (f - (s * (f - rest) - n * 1.42860677e-6f));
}
// log2|x| to 33 bits, as a head and the rest, from 2 s (3 + s² + 3 s⁴ / 5 + ...) / (3 ln(2)).
fn long_log2_f32(x: f32) -> vec2<f32> {
  let parts = split_f32(x);
  let m = parts.x;
  let s = (m - 1.0f) / (m + 1.0f);
  let s_head = head_f32(s);
  let below = head_f32(m + 1.0f);
  let s_rest = (m - 1.0f - s_head * below - s_head * (m - (below - 1.0f))) / (m + 1.0f);
  let z = s * s;
  let curve = z * z * cubic_f32(z, 3.0f / 5.0f, 3.0f / 7.0f, 3.0f / 9.0f, 3.0f / 11.0f + z * 0.24f);
  let small = curve + s_rest * (s_head + s);
  let sum_head = head_f32(3.0f + s_head * s_head + small);
  let sum_rest = small - (sum_head - 3.0f - s_head * s_head);
  let cross_terms = s_rest * sum_head + sum_rest * s;
  let product_head = head_f32(s_head * sum_head + cross_terms);
  let product_rest = cross_terms - (product_head - s_head * sum_head);
  let most = product_head * 0.9619140625f;
  let rest = product_rest * 0.961796694f - product_head * 1.17368574e-4f;
  let head = head_f32(most + rest + parts.y);
  return vec2<f32>(head, rest - (head - parts.y - most));
}
// The result, or what any logarithm is where x is not positive and finite.
fn logarithm_f32(x: f32, result: f32) -> f32 {
  let unless_zero = select(select(x, result, is_finite_f32(x)), nan_f32(), sign_bit_f32(x) != 0u);
  return select(decode_f32(0xff800000u), unless_zero, bool_of_f32(x));
}
fn log_f32(x: f32) -> f32 {
  let parts = split_f32(x);
  return logarithm_f32(x, log_of_split_f32(parts.x - 1.0f, parts.y));
}
fn log1p_f32(x: f32) -> f32 {
  let n = split_f32(1.0f + x).y;
  let f = scaled_f32(x, -i32(n)) + (scaled_f32(1.0f, -i32(n)) - 1.0f);
  return select(logarithm_f32(1.0f + x, log_of_split_f32(f, n)), x, magnitude_f32(x) < 0x33000000u);
}
fn log2_f32(x: f32) -> f32 {
  let two = long_log2_f32(x);
  return logarithm_f32(x, two.x + two.y);
}
fn log10_f32(x: f32) -> f32 {
  let two = long_log2_f32(x);
  let rest = two.x * 4.60503898e-6f + two.y * 0.301029996f;
  return logarithm_f32(x, two.x * 0.301025390625f + rest);
}
fn pow_f32(a: f32, b: f32) -> f32 {
  if (!bool_of_f32(b) | (bitcast<u32>(a) == 0x3f800000u)) { return 1.0f; }
  if (!are_ordered_f32(a, b)) { return nan_f32(); }
  // Beyond this every power is even, and has overflowed or vanished.
  let y = clamp(b, -0x1p40f, 0x1p40f);
  let is_whole = (floor(y) == y) & (magnitude_f32(b) >= 0x3f800000u);
  let is_negative = sign_bit_f32(a) != 0u;
  var size = select(0.0f, infinity_f32(), bool_of_f32(a) == (sign_bit_f32(b) == 0u));
  if (bool_of_f32(a) & is_finite_f32(a)) {
    if (is_negative & !is_whole) { return nan_f32(); }
    let two = long_log2_f32(a);
    size = exp2_of_sum_f32(head_f32(y) * two.x, (y - head_f32(y)) * two.x + y * two.y);
  }
  return negate_if_f32(size, is_negative & is_whole & (floor(0.5f * y) != 0.5f * y));
}

// Two minimax fits: of erf(x) / x up to 1, and of the eighth root of erfc(x) from there on.
fn erf_f32(x: f32) -> f32 {
  let a = min(abs(x), 4.0f);
  let z = a * a;
  let near = cubic_f32(z, 0.128379123f, -0.376123263f, 0.112801805f,
                       -0.0267113194f + z * (0.00491755937f - z * 0.00056314508f));
  let t = a - 1.0f;
  let rest = cubic_f32(t, 0.0185979243f, 0.00288170597f, -0.00161432059f, 0.000161673776f);
  let root = cubic_f32(t, 0.793580204f, -0.261780639f, -0.0404340611f, rest);
  let fourth = (root * root) * (root * root);
  return unless_nan_f32(x, copysign_f32(select(1.0f - fourth * fourth, a + a * near, a < 1.0f), x));
}
// exp(-x²) / (1 + 2 x), times a fit of what is left, which is never far from 1.
fn erfc_f32(x: f32) -> f32 {
  if (magnitude_f32(x) < 0x3f000000u) { return 1.0f - erf_f32(x); }
  let a = min(abs(x), 10.5f);
  let q = (a - 2.0f) / (a + 2.0f);
  var fit = -0.000357580546f + q * 3.00163675e-05f;
  fit = cubic_f32(q, 0.0086361482f, 0.00126804985f, -0.00125241133f, fit);
  fit = cubic_f32(q, 0.1640531f, -0.0542044874f, -0.00804343506f, fit);
  fit = cubic_f32(q, 0.276978393f, -0.0927638979f, -0.166031412f, fit);
  let head = head_f32(a);
  let bell = exp_of_sum_f32(-head * head, (head - a) * (head + a));
  let tail = (bell + bell * fit) / (1.0f + 2.0f * a);
  return unless_nan_f32(x, select(tail, 2.0f - tail, x < 0.0f));
}

// A minimax fit up to 1, and π/2 - atan(1/x) from there on.
fn atan_f32(x: f32) -> f32 {
  let size = min(abs(x), 0x1p40f);
  let a = select(size, 1.0f / size, size > 1.0f);
  let z = a * a;
  let rest = cubic_f32(z, -0.0755221439f, 0.0432118621f, -0.0163679288f, 0.00292069243f);
  let curve = cubic_f32(z, -0.333331527f, 0.199937728f, -0.142110553f, 0.106660047f + z * rest);
  let angle = a + a * z * curve;
  return unless_nan_f32(x, copysign_f32(select(angle, 1.57079633f - angle, size > 1.0f), x));
}
// 32 bits of 2/π, where place 32 is the first after the point.
fn two_over_pi_from(place: u32) -> u32 {
  var words = array<u32, 8>(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u,
                            0x3c439041u, 0xfe5163abu);
  return up_u64(vec2<u32>(words[place / 32u + 1u], words[place / 32u]), place % 32u).y;
}
// sin(|x| + quarters π/2). The angle is reduced in integers, where whole turns wrap away.
fn wave_f32(x: f32, quarters: u32) -> f32 {
  var r = abs_f32(x);
  var quadrant = quarters;
  if (magnitude_f32(x) > 0x3f490fdbu) {
    let place = exponent_f32(x) - 120u;
    let digits = significand_f32(x);
    let window = vec2<u32>(two_over_pi_from(place + 32u), two_over_pi_from(place));
    let turns = add_u64(mul_u64(window, u64_of_u32(digits)),
                        u64_of_u32(mul_high_u32(two_over_pi_from(place + 64u), digits)));
    quadrant += (turns.y + 0x20000000u) >> 30u;
    let part = up_u64(turns, 2u);
    let size = magnitude_i64(part);
    let quarter_pi = 0xc90fdaa2u;
    let angle = add_u64(mul_u64(u64_of_u32(size.y), u64_of_u32(quarter_pi)),
                        u64_of_u32(mul_high_u32(size.x, quarter_pi)));
    r = negate_if_f32(f32_of_u64(angle) * 0x1p-63f, is_negative_i64(part));
  }
  let z = r * r;
  let curve = cubic_f32(z, -1.0f / 6.0f, 1.0f / 120.0f, -1.0f / 5040.0f, 1.0f / 362880.0f);
  let sine = r + r * z * curve;
  let rest = cubic_f32(z, 1.0f / 24.0f, -1.0f / 720.0f, 1.0f / 40320.0f, -1.0f / 3628800.0f);
  let cosine = 1.0f - (0.5f * z - z * z * rest);
  let wave = negate_if_f32(select(sine, cosine, (quadrant & 1u) != 0u), (quadrant & 2u) != 0u);
  return select(nan_f32(), wave, is_finite_f32(x));
}
fn sin_f32(x: f32) -> f32 { return wave_f32(x, sign_bit_f32(x) >> 30u); }
fn cos_f32(x: f32) -> f32 { return wave_f32(x, 1u); }
)";

}  // namespace spool::gpu
