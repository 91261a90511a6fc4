// The library's functions of bools and integers, in the form that library.cpp describes.
#pragma once

#include <string_view>

namespace spool::gpu {

inline constexpr std::string_view kIntegers = R"(
@ bool i32 u32 i64 u64 f32 f64
fn select_$(condition: bool, a: $, b: $) -> $ { return select(b, a, condition); }
fn $_of_$(x: $) -> $ { return x; }

@ i32 u32 i64 u64 f32 f64
fn equal_$(a: $, b: $) -> bool { return a == b; }
fn less_$(a: $, b: $) -> bool { return a < b; }
fn less_equal_$(a: $, b: $) -> bool { return a <= b; }

@ i32 u32 i64 u64
fn not_$(a: $) -> $ { return ~a; }
fn and_$(a: $, b: $) -> $ { return a & b; }
fn or_$(a: $, b: $) -> $ { return a | b; }
fn xor_$(a: $, b: $) -> $ { return a ^ b; }
fn max_$(a: $, b: $) -> $ { return select(a, b, less_$(a, b)); }
fn min_$(a: $, b: $) -> $ { return select(a, b, less_$(b, a)); }
fn relu_$(a: $) -> $ { return max_$(a, $_of_u32(0u)); }
fn floor_$(a: $) -> $ { return a; }
fn is_nan_$(a: $) -> bool { return false; }
fn bool_of_$(a: $) -> bool { return !equal_$(a, $_of_u32(0u)); }

// Unsigned arithmetic, which wraps.
@ 32 64
fn add_u$(a: u$, b: u$) -> u$ { return a + b; }
fn sub_u$(a: u$, b: u$) -> u$ { return a - b; }
fn mul_u$(a: u$, b: u$) -> u$ { return a * b; }
fn div_u$(a: u$, b: u$) -> u$ { return select(a / max_u$(b, u$(1)), u$(0), b == u$(0)); }
fn rem_u$(a: u$, b: u$) -> u$ { return a % max_u$(b, u$(1)); }
fn neg_u$(a: u$) -> u$ { return sub_u$(u$_of_u32(0u), a); }
fn negate_if_u$(a: u$, condition: bool) -> u$ { return select(a, neg_u$(a), condition); }
fn abs_u$(a: u$) -> u$ { return a; }
fn up_u$(a: u$, count: u32) -> u$ { return select(u$(0), a << (count % $u), count < $u); }
fn down_u$(a: u$, count: u32) -> u$ { return select(u$(0), a >> (count % $u), count < $u); }
fn shift_count_u$(count: u$) -> u32 { return u32_of_u$(min_u$(count, u$_of_u32($u))); }
fn shift_left_u$(a: u$, b: u$) -> u$ { return up_u$(a, shift_count_u$(b)); }
fn shift_right_u$(a: u$, b: u$) -> u$ { return down_u$(a, shift_count_u$(b)); }
fn pow_u$(a: u$, b: u$) -> u$ {
  var power = u$_of_u32(1u);
  var square = a;
  for (var rest = b; bool_of_u$(rest); rest = down_u$(rest, 1u)) {
    if ((u32_of_u$(rest) & 1u) != 0u) { power = mul_u$(power, square); }
    square = mul_u$(square, square);
  }
  return power;
}
fn gcd_u$(a: u$, b: u$) -> u$ {
  var divisor = a;
  var rest = b;
  while (bool_of_u$(rest)) {
    let remainder = rem_u$(divisor, rest);
    divisor = rest;
    rest = remainder;
  }
  return divisor;
}

// Signed arithmetic goes through it, since C++ leaves its overflow undefined.
fn is_negative_i$(a: i$) -> bool { return less_i$(a, i$_of_u32(0u)); }
fn magnitude_i$(a: i$) -> u$ { return negate_if_u$(u$_of_i$(a), is_negative_i$(a)); }
fn abs_i$(a: i$) -> i$ { return i$_of_u$(magnitude_i$(a)); }
fn neg_i$(a: i$) -> i$ { return i$_of_u$(neg_u$(u$_of_i$(a))); }
fn gcd_i$(a: i$, b: i$) -> i$ { return i$_of_u$(gcd_u$(magnitude_i$(a), magnitude_i$(b))); }
fn div_i$(a: i$, b: i$) -> i$ {
  let quotient = div_u$(magnitude_i$(a), magnitude_i$(b));
  return i$_of_u$(negate_if_u$(quotient, is_negative_i$(xor_i$(a, b))));
}
fn rem_i$(a: i$, b: i$) -> i$ {
  return i$_of_u$(negate_if_u$(rem_u$(magnitude_i$(a), magnitude_i$(b)), is_negative_i$(a)));
}
fn pow_i$(a: i$, b: i$) -> i$ {
  if (is_negative_i$(b) && !equal_i$(abs_i$(a), i$_of_u32(1u))) { return i$_of_u32(0u); }
  return i$_of_u$(pow_u$(u$_of_i$(a), u$_of_i$(b)));
}
fn shift_right_i$(a: i$, b: i$) -> i$ {
  let fill = i$_of_i32(-i32(is_negative_i$(a)));
  return xor_i$(i$_of_u$(shift_right_u$(u$_of_i$(xor_i$(a, fill)), u$_of_i$(b))), fill);
}
@ add sub mul shift_left
fn $_i32(a: i32, b: i32) -> i32 { return i32($_u32(u32(a), u32(b))); }
fn $_i64(a: i64, b: i64) -> i64 { return i64($_u64(u64(a), u64(b))); }

// The low bits, as an integer that has all but `spare` of 32.
@ i32 u32
fn wrap_$(a: $, spare: u32) -> $ { return $(u32(a) << spare) >> spare; }

fn not_bool(a: bool) -> bool { return !a; }
@ and or xor shift_left shift_right gcd max min add mul
fn $_bool(a: bool, b: bool) -> bool { return $_u32(u32(a), u32(b)) != 0u; }
@ equal less less_equal
fn $_bool(a: bool, b: bool) -> bool { return $_u32(u32(a), u32(b)); }
)";

inline constexpr std::string_view kCudaIntegers = R"(
fn mul_high_u32(a: u32, b: u32) -> u32 { return __umulhi(a, b); }
@ i64 u64
fn $_of_halves(low: u32, high: u32) -> $ { return $(u64(high) << 32 | low); }
fn low_half_$(a: $) -> u32 { return u32(a); }
fn high_half_$(a: $) -> u32 { return u32(u64(a) >> 32); }
)";

}  // namespace spool::gpu
