// Functions of vectors that are right over the whole range of f32, NaN and infinities included.
// Highway's own are right only within a range. Included once for each target.
#if defined(SPOOL_MATH_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_MATH_INL_HPP_
#undef SPOOL_MATH_INL_HPP_
#else
#define SPOOL_MATH_INL_HPP_
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numbers>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

/// The coefficients start with the constant.
template <std::size_t kCount>
HWY_INLINE Vec polynomial(Vec x, const float (&coefficients)[kCount]) {
  Vec sum = splat(coefficients[kCount - 1]);
  for (std::size_t i = kCount - 1; i-- > 0;) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

/// x P(x²) / Q(x²) for an odd function that is 1 from `end` on.
template <std::size_t kCount>
HWY_INLINE Vec saturating(Vec x, float end, const float (&p)[kCount], const float (&q)[kCount]) {
  const Vec square = hn::Mul(x, x);
  const Vec ratio = hn::Div(hn::Mul(x, polynomial(square, p)), polynomial(square, q));
  return clamp(hn::IfThenElse(hn::Gt(square, splat(end * end)), x, ratio), -1, 1);
}

/// e^x / 2^n, for the whole number n that is nearest to x / ln(2).
HWY_INLINE Vec exp_remainder(Vec x, Vec n) {
  // The first part of ln(2) has few enough bits that its product with n is exact.
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  constexpr float kTaylor[] = {1,         1,          1.0F / 2,   1.0F / 6,
                               1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040};
  return polynomial(hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x)),
                    kTaylor);
}

/// Quicker than `exp`, for x up to 0. It gives 0 for most subnormal results.
HWY_INLINE Vec exp_of_negative(Vec x) {
  // Adding this rounds to a whole number, and leaves the exponent of 2^n in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  x = at_least(x, splat(-88));
  const Vec shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return hn::Mul(exp_remainder(x, hn::Sub(shifted, rounder)), hn::BitCast(kFloats, power));
}

HWY_INLINE Vec exp(Vec x) {
  const hn::RebindToSigned<Floats> ints;
  x = clamp(x, -105, 89);
  const auto n =
      hn::NearestInt(hn::Mul(hn::Max(x, splat(-105)), splat(std::numbers::log2e_v<float>)));
  const Vec remainder = exp_remainder(x, hn::ConvertTo(kFloats, n));
  // 2^n in two factors, as it may be beyond the normal numbers.
  const auto power_of_two = [&](auto exponent) HWY_ATTR {
    return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(ints, 127))));
  };
  const auto half = hn::ShiftRight<1>(n);
  return hn::Mul(hn::Mul(remainder, power_of_two(half)), power_of_two(hn::Sub(n, half)));
}

HWY_INLINE Vec log(Vec x) {
  const Vec zero = hn::Zero(kFloats);
  const Vec at_ends = hn::IfThenElse(hn::Eq(x, zero), splat(-kInfinity),
                                     hn::IfThenElse(hn::Lt(x, zero), hn::NaN(kFloats), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::IsFinite(x)), hn::Log(kFloats, x), at_ends);
}

HWY_INLINE Vec tanh(Vec x) {
  // x P(x²) / Q(x²), a minimax fit of the relative error up to where tanh rounds to 1.
  constexpr float kSaturated = 9.02F;
  constexpr float kP[] = {1, 1.33826870e-01F, 3.49745738e-03F, 2.06358173e-05F, 1.33842833e-08F};
  constexpr float kQ[] = {1, 4.67160083e-01F, 2.58843598e-02F, 3.28851686e-04F, 7.79024616e-07F};
  return saturating(x, kSaturated, kP, kQ);
}

/// `fast` in the lanes where it is `trusted`, and what the C library makes of x in the others.
HWY_INLINE Vec or_library(hn::Mask<Floats> trusted, Vec fast, Vec x, float (*function)(float)) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, trusted))) return fast;
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, kFloats, lanes);
  for (float& lane : lanes) lane = function(lane);
  return hn::IfThenElse(trusted, fast, hn::Load(kFloats, lanes));
}

/// Without a fused multiply-add, Highway loses accuracy sooner.
HWY_INLINE hn::Mask<Floats> is_modest_angle(Vec x) {
  return hn::Lt(hn::Abs(x), splat(HWY_NATIVE_FMA ? 1e6F : 3e4F));
}

HWY_INLINE Vec sin(Vec x) {
  const auto trusted = is_modest_angle(x);
  return or_library(trusted, hn::Sin(kFloats, hn::IfThenElseZero(trusted, x)), x, sinf);
}

HWY_INLINE Vec cos(Vec x) {
  const auto trusted = is_modest_angle(x);
  return or_library(trusted, hn::Cos(kFloats, hn::IfThenElseZero(trusted, x)), x, cosf);
}

HWY_INLINE Vec atan(Vec x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Atan(kFloats, x)); }

HWY_INLINE Vec expm1(Vec x) {
  const auto is_small = hn::Lt(hn::Abs(x), splat(1));
  return hn::IfThenElse(is_small, hn::Expm1(kFloats, hn::IfThenElseZero(is_small, x)),
                        hn::Sub(exp(x), splat(1)));
}

/// The logarithm of the rounded sum, corrected by what the rounding did to x.
HWY_INLINE Vec log1p(Vec x) {
  const Vec sum = hn::Add(x, splat(1));
  const Vec kept = hn::Sub(sum, splat(1));
  const Vec corrected =
      hn::Mul(log(sum), hn::IfThenElse(hn::Eq(x, kept), splat(1), hn::Div(x, kept)));
  return hn::IfThenElse(hn::Eq(sum, splat(1)), x, corrected);
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), small, splat(1)),
                 hn::Add(small, splat(1)));
}

HWY_INLINE Vec erf(Vec x) {
  // x P(x²) / Q(x²), a minimax fit of the relative error up to where erf rounds to 1.
  constexpr float kSaturated = 3.92F;
  constexpr float kP[] = {1.12837915e+00F, 1.90406962e-01F, 5.27487933e-02F,
                          3.76563943e-03F, 2.84883441e-04F, 2.05008621e-06F};
  constexpr float kQ[] = {1.00000000e+00F, 5.02076517e-01F, 1.14109321e-01F,
                          1.49692615e-02F, 1.16254135e-03F, 3.80917414e-05F};
  return saturating(x, kSaturated, kP, kQ);
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec gate = hn::Add(erf(hn::Mul(x, splat(std::numbers::sqrt2_v<float> / 2))), splat(1));
  return hn::Mul(hn::Mul(x, splat(0.5F)), gate);
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
