// Arithmetic on sizes that came from outside. Overflow is an `Error`.
#pragma once

#include <cstdint>

#include "core/error.hpp"

namespace spool {

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) fail("{} + {} overflows 64 bits", a, b);
  return result;
}

inline std::int64_t checked_sub(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_sub_overflow(a, b, &result)) fail("{} - {} overflows 64 bits", a, b);
  return result;
}

inline std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("{} * {} overflows 64 bits", a, b);
  return result;
}

/// For a total that is only compared with a limit.
inline std::uint64_t saturating_add(std::uint64_t a, std::uint64_t b) {
  return b > UINT64_MAX - a ? UINT64_MAX : a + b;
}

/// Rounds toward minus infinity.
inline std::int64_t checked_div(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("a size cannot be computed: {} is divided by zero", a);
  if (b == -1) return checked_sub(0, a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace spool
