// Integers of 64 bits for WGSL, where both i64 and u64 are a vec2<u32> with the low half first.
#pragma once

#include <string_view>

namespace spool::gpu {

inline constexpr std::string_view kWgslIntegers = R"(
@ i64 u64
fn $_of_halves(low: u32, high: u32) -> $ { return vec2<u32>(low, high); }
fn low_half_$(a: $) -> u32 { return a.x; }
fn high_half_$(a: $) -> u32 { return a.y; }
fn $_of_u32(a: u32) -> $ { return vec2<u32>(a, 0u); }
fn $_of_i32(a: i32) -> $ { return vec2<u32>(u32(a), u32(a >> 31u)); }
fn u32_of_$(a: $) -> u32 { return a.x; }
fn i32_of_$(a: $) -> i32 { return i32(a.x); }
fn equal_$(a: $, b: $) -> bool { return all(a == b); }
fn less_equal_$(a: $, b: $) -> bool { return !less_$(b, a); }
fn less_u64(a: u64, b: u64) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn less_i64(a: i64, b: i64) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }

fn up_u64(a: u64, count: u32) -> u64 {
  let crossing = down_u32(a.x, 32u - count) | up_u32(a.x, count - 32u);
  return vec2<u32>(up_u32(a.x, count), up_u32(a.y, count) | crossing);
}
fn down_u64(a: u64, count: u32) -> u64 {
  let crossing = up_u32(a.y, 32u - count) | down_u32(a.y, count - 32u);
  return vec2<u32>(down_u32(a.x, count) | crossing, down_u32(a.y, count));
}
fn bit_width_u64(a: u64) -> u32 {
  return select(64u - countLeadingZeros(a.y), 32u - countLeadingZeros(a.x), a.y == 0u);
}

fn add_u64(a: u64, b: u64) -> u64 { return a + b + vec2<u32>(0u, u32(a.x > ~b.x)); }
fn sub_u64(a: u64, b: u64) -> u64 { return a - b - vec2<u32>(0u, u32(a.x < b.x)); }
fn mul_high_u32(a: u32, b: u32) -> u32 {
  let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}
fn mul_u64(a: u64, b: u64) -> u64 {
  return vec2<u32>(a.x * b.x, mul_high_u32(a.x, b.x) + a.x * b.y + a.y * b.x);
}

// The quotient and the remainder. Only numbers beyond 32 bits take a step for each bit.
fn divide_u64(a: u64, b: u64) -> vec4<u32> {
  if ((a.y | b.y) == 0u) { return vec4<u32>(div_u32(a.x, b.x), 0u, rem_u32(a.x, b.x), 0u); }
  if (!bool_of_u64(b)) { return vec4<u32>(); }
  var quotient = vec2<u32>();
  var rest = a;
  for (var place = i32(bit_width_u64(a)) - i32(bit_width_u64(b)); place >= 0; place -= 1) {
    let part = up_u64(b, u32(place));
    let fits = less_equal_u64(part, rest);
    quotient = up_u64(quotient, 1u) | vec2<u32>(u32(fits), 0u);
    rest = select(rest, sub_u64(rest, part), fits);
  }
  return vec4<u32>(quotient, rest);
}
fn div_u64(a: u64, b: u64) -> u64 { return divide_u64(a, b).xy; }
fn rem_u64(a: u64, b: u64) -> u64 { return divide_u64(a, b).zw; }

fn f32_of_u64(a: u64) -> f32 { return f32_of_leading_bits(a, max(bit_width_u64(a), 32u) - 32u); }
fn f32_of_i64(a: i64) -> f32 {
  return negate_if_f32(f32_of_u64(magnitude_i64(a)), is_negative_i64(a));
}
)";

}  // namespace spool::gpu
