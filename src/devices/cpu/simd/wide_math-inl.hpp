// Functions of one f32 that need more digits on their way than it has. They work in f64 and have no
// branches, so that the compiler vectorises their loops. Included once for each target.
#if defined(SPOOL_WIDE_MATH_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_WIDE_MATH_INL_HPP_
#undef SPOOL_WIDE_MATH_INL_HPP_
#else
#define SPOOL_WIDE_MATH_INL_HPP_
#endif

#include <bit>
#include <cmath>
#include <numbers>

#include "devices/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

/// Adding this rounds to a whole number, and leaves it in the low bits.
inline constexpr double kWideRounder = 0x1.8p52;

/// The coefficients start with the constant.
template <class... Rest>
HWY_INLINE double series(double x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else if constexpr (HWY_NATIVE_FMA) {
    return __builtin_fma(series(x, rest...), x, first);
  } else {
    return series(x, rest...) * x + first;
  }
}

HWY_INLINE std::uint64_t bits_of(double x) { return std::bit_cast<std::uint64_t>(x); }
HWY_INLINE double from_bits(std::uint64_t bits) { return std::bit_cast<double>(bits); }

/// 2^x to 27 bits, as far as an f32 can tell it from 0 and infinity.
HWY_INLINE double wide_exp2(double x) {
  x = x < -200 ? -200 : (x > 200 ? 200 : x);
  const double rounded = x + (kWideRounder + 1023);
  const double r = (x - (rounded - (kWideRounder + 1023))) * std::numbers::ln2;
  return from_bits(bits_of(rounded) << 52) *
         series(r, 1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040);
}

/// To 34 bits. x is 2^n m, with m within √2 of 1 either way, and ln(m) is 2 atanh((m-1) / (m+1)).
HWY_INLINE double wide_log2(double x) {
  const std::uint64_t exponent = bits_of(x * std::numbers::sqrt2) >> 52;
  const double n = from_bits(bits_of(kWideRounder) + exponent) - (kWideRounder + 1023);
  const double m = from_bits(bits_of(x) - ((exponent - 1023) << 52));
  const double s = (m - 1) / (m + 1);
  const double half = s * series(s * s, 1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11);
  const double at_ends =
      x == 0 ? -kInfinity : (x < 0 ? std::numeric_limits<double>::quiet_NaN() : x);
  return x > 0 && x < kInfinity ? n + half * (2 * std::numbers::log2e) : at_ends;
}

HWY_INLINE float log2_of(float x) { return static_cast<float>(wide_log2(x)); }

HWY_INLINE float log10_of(float x) {
  return static_cast<float>(wide_log2(x) * (std::numbers::ln2 * std::numbers::log10e));
}

HWY_INLINE float pow_of(float x, float y) {
  const float base = std::abs(x);
  const auto power = static_cast<float>(wide_exp2(wide_log2(base) * y));
  const float size = (y == 0) | (x == 1) | ((base == 1) & (std::abs(y) == kInfinity)) ? 1 : power;
  const bool is_whole = std::floor(y) == y;
  const bool is_odd = is_whole & (std::floor(y * 0.5F) != y * 0.5F);
  const bool is_complex = !is_whole & (x < 0) & (base < kInfinity);
  return is_complex ? std::numeric_limits<float>::quiet_NaN() : std::copysign(size, is_odd ? x : 1);
}

/// exp(-x²), times a minimax fit of what is left.
HWY_INLINE float erfc_of(float x) {
  const double a = std::abs(x);
  const double t = 2 / (a + 2);
  const double tail = wide_exp2(a * a * -std::numbers::log2e) * t *
                      series(t, 0.282088520865, 0.282252399637, 0.245179133119, 0.185595116841,
                             0.0548773137407, 0.0354073307154, -0.0219624039673, -0.289589864841,
                             0.381418351873, -0.191032930323, 0.0357670358354);
  return static_cast<float>(x < 0 ? 2 - tail : tail);
}

/// 1/π, in parts whose products with an f32 are exact.
inline constexpr double kInversePi[] = {0x1.45f306dp-2,  0x1.9391054p-31,  0x1.4fe13abp-60,
                                        0x1.d1f534dp-89, 0x1.b81b6c5p-118, 0x1.5993c4p-149,
                                        0x1.c820ff2p-176};
/// Below this, the first two parts are enough.
inline constexpr float kModestAngle = 0x1p22F;

/// The sine or cosine of π (coarse + fine), where `coarse` is exact and `fine` is small.
template <bool kIsCosine>
HWY_INLINE float wave_at(double coarse, double fine) {
  constexpr double kShift = kIsCosine ? 0.5 : 0;
  const double rounded = coarse + kShift + kWideRounder;
  const double r = (coarse - (rounded - kWideRounder - kShift) + fine) * std::numbers::pi;
  const double sine = r * series(r * r, 1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                 -1.0 / 39916800, 1.0 / 6227020800);
  return static_cast<float>(from_bits(bits_of(sine) ^ bits_of(rounded) << 63));
}

template <bool kIsCosine>
HWY_INLINE float modest_wave(float x) {
  return wave_at<kIsCosine>(x * kInversePi[0], x * (kInversePi[1] + kInversePi[2]));
}

/// Whole turns are taken out of each product, after which the products add up without loss.
template <bool kIsCosine>
HWY_INLINE float any_wave(float x) {
  double coarse = 0;
  double fine = 0;
  for (const double part : kInversePi) {
    const double within = x * part - 2 * std::nearbyint(x * part * 0.5);
    const double rounded = within + 0x1p26 - 0x1p26;
    coarse += rounded;
    fine += within - rounded;
  }
  const bool is_modest = std::abs(x) < kModestAngle;
  const float modest = modest_wave<kIsCosine>(x);
  const float large = wave_at<kIsCosine>(coarse, fine);
  return is_modest ? modest : large;
}

/// The step of `sin` or `cos`. Only a tile with a large angle pays for it.
template <bool kIsCosine>
void wave(void* result, const void* a, const void* b, const void* c, std::int64_t count) {
  int large = 0;
  for (std::int64_t i = 0; i < count; ++i)
    large |= std::abs(static_cast<const float*>(a)[i]) < kModestAngle ? 0 : 1;
  (large != 0 ? each<any_wave<kIsCosine>> : each<modest_wave<kIsCosine>>)(result, a, b, c, count);
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
