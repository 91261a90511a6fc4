#include "core/narrow_float.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace spool {
namespace {

/// What a format has besides finite numbers.
enum class Specials : std::uint8_t {
  kIeee,        ///< The greatest exponent is for the infinities and NaN.
  kNan,         ///< All ones are NaN.
  kNanForZero,  ///< The bits of minus zero are NaN.
  kNone,
};

/// A sign, an exponent and a fraction.
struct Format {
  int bits;
  int fraction_bits;
  int bias;
  Specials specials;

  int sign() const { return 1 << (bits - 1); }

  /// The bits of the largest finite value.
  int largest() const {
    if (specials == Specials::kIeee) return sign() - (1 << fraction_bits) - 1;
    return sign() - (specials == Specials::kNan ? 2 : 1);
  }

  int nan(int signed_zero) const {
    if (specials == Specials::kIeee)
      return signed_zero | (largest() + 1) | 1 << (fraction_bits - 1);
    return specials == Specials::kNan ? signed_zero | (sign() - 1) : sign();
  }

  double decode(int code) const {
    if (specials == Specials::kNanForZero && code == sign()) return std::nan("");
    const int magnitude = code & (sign() - 1);
    const int exponent = magnitude >> fraction_bits;
    const int fraction = magnitude - (exponent << fraction_bits);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double value = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude > largest())
      value = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
    return (code & sign()) != 0 ? -value : value;
  }

  int encode(double value) const {
    const int signed_zero = std::signbit(value) ? sign() : 0;
    if (std::isnan(value)) return nan(signed_zero);
    int magnitude = largest() + 1;
    if (!std::isinf(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias);
      // A significand that rounds up to 2 carries into the exponent, as it should.
      const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
      magnitude = std::min(
          magnitude, ((exponent + bias - 1) << fraction_bits) + static_cast<int>(significand));
    }
    if (magnitude > largest() && specials != Specials::kIeee)
      return specials == Specials::kNone ? signed_zero | largest() : nan(signed_zero);
    return magnitude == 0 && specials == Specials::kNanForZero ? 0 : signed_zero | magnitude;
  }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::kF16: return {16, 10, 15, Specials::kIeee};
    case DType::kBF16: return {16, 7, 127, Specials::kIeee};
    case DType::kF8E4M3FN: return {8, 3, 7, Specials::kNan};
    case DType::kF8E4M3FNUZ: return {8, 3, 8, Specials::kNanForZero};
    case DType::kF8E5M2: return {8, 2, 15, Specials::kIeee};
    case DType::kF8E5M2FNUZ: return {8, 2, 16, Specials::kNanForZero};
    case DType::kF4E2M1: return {4, 1, 1, Specials::kNone};
    default: std::abort();
  }
}

// f8e8m0 is an exponent alone: a positive power of two, or NaN. A tie rounds up.
constexpr int kPowerBias = 127;
constexpr int kPowerNan = 255;

int encode_power(double value) {
  if (!(value > 0) || std::isinf(value)) return kPowerNan;
  const int exponent = std::ilogb(value);
  const int nearest = exponent + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0);
  return std::clamp(nearest + kPowerBias, 0, kPowerNan);
}

}  // namespace

double decode_float(DType dtype, std::uint16_t bits) {
  if (dtype != DType::kF8E8M0) return format_of(dtype).decode(bits);
  return bits == kPowerNan ? std::nan("") : std::ldexp(1, bits - kPowerBias);
}

std::uint16_t encode_float(DType dtype, double value) {
  return static_cast<std::uint16_t>(dtype == DType::kF8E8M0 ? encode_power(value)
                                                            : format_of(dtype).encode(value));
}

double largest_float(DType dtype) {
  const int bits = dtype == DType::kF8E8M0 ? kPowerNan - 1 : format_of(dtype).largest();
  return decode_float(dtype, static_cast<std::uint16_t>(bits));
}

}  // namespace spool
