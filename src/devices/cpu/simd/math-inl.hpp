// Functions of vectors that are right over the whole range of f32, NaN and infinities included.
// docs/accuracy.md has the error of each. Included once for each target.
#if defined(SPOOL_MATH_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_MATH_INL_HPP_
#undef SPOOL_MATH_INL_HPP_
#else
#define SPOOL_MATH_INL_HPP_
#endif

#include <hwy/contrib/math/math-inl.h>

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

/// Adding this rounds to a whole number n, and leaves the exponent of 2^n in the low bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

HWY_INLINE Vec power_in(Vec rounded) {
  return hn::BitCast(kFloats,
                     hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
}

/// x 2^n, in two factors, as 2^n may be beyond the normal numbers.
HWY_INLINE Vec scaled(Vec x, Vec n) {
  const Vec half = hn::MulAdd(n, splat(0.5F), splat(kRounder));
  const Vec rest = hn::Add(hn::Sub(n, hn::Sub(half, splat(kRounder))), splat(kRounder));
  return hn::Mul(hn::Mul(x, power_in(half)), power_in(rest));
}

/// The whole number that is nearest to x / ln(2).
HWY_INLINE Vec doublings(Vec x) {
  return hn::Sub(hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder)),
                 splat(kRounder));
}

/// x - n ln(2).
HWY_INLINE Vec without_doublings(Vec x, Vec n) {
  // The first part of ln(2) has few enough bits that its product with n is exact.
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  return hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
}

/// For |x| up to ln(2) / 2.
HWY_INLINE Vec exp_of_small(Vec x) {
  return polynomial(x, {1, 1, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040});
}

/// Quicker than `exp`, for x up to 0. It gives 0 for most subnormal results.
HWY_INLINE Vec exp_of_negative(Vec x) {
  x = at_least(x, splat(-88));
  const Vec rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  return hn::Mul(exp_of_small(without_doublings(x, hn::Sub(rounded, splat(kRounder)))),
                 power_in(rounded));
}

HWY_INLINE Vec exp(Vec x) {
  x = clamp(x, -105, 89);
  const Vec n = doublings(x);
  return scaled(exp_of_small(without_doublings(x, n)), n);
}

HWY_INLINE Vec exp2(Vec x) {
  x = clamp(x, -152, 129);
  const Vec n = hn::Round(x);
  return scaled(exp_of_small(hn::Mul(hn::Sub(x, n), splat(std::numbers::ln2_v<float>))), n);
}

HWY_INLINE Vec expm1(Vec x) {
  const Vec kept = clamp(x, -20, 89);
  const Vec n = doublings(kept);
  const Vec r = without_doublings(kept, n);
  const Vec curve = polynomial(
      r, {1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320});
  // Half the result first, as 2^n may overflow where that does not.
  const Vec power = power_in(hn::Add(n, splat(kRounder - 1)));
  const Vec half =
      hn::MulAdd(hn::MulAdd(hn::Mul(r, r), curve, r), power, hn::Sub(power, splat(0.5F)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0x1p-25F)), x, hn::Add(half, half));
}

/// Highway's own is right only for positive, finite numbers.
HWY_INLINE Vec log(Vec x) {
  const Vec zero = hn::Zero(kFloats);
  const Vec at_ends = hn::IfThenElse(hn::Eq(x, zero), splat(-kInfinity),
                                     hn::IfThenElse(hn::Lt(x, zero), hn::NaN(kFloats), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::IsFinite(x)), hn::Log(kFloats, x), at_ends);
}

/// The logarithm of the rounded sum, corrected by what the rounding did to x.
HWY_INLINE Vec log1p(Vec x) {
  const Vec sum = hn::Add(x, splat(1));
  const Vec lost = hn::Div(hn::Sub(x, hn::Sub(sum, splat(1))), sum);
  return hn::CopySign(hn::Add(log(sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost)), x);
}

/// A minimax fit up to 1, and π/2 - atan(1/x) from there on.
HWY_INLINE Vec atan(Vec x) {
  const Vec size = hn::Abs(x);
  const auto is_steep = hn::Gt(size, splat(1));
  const Vec a = hn::IfThenElse(is_steep, hn::Div(splat(1), size), size);
  const Vec square = hn::Mul(a, a);
  const Vec curve =
      polynomial(square, {-0.333331527F, 0.199937728F, -0.142110553F, 0.106660047F, -0.0755221439F,
                          0.0432118621F, -0.0163679288F, 0.00292069243F});
  const Vec angle = hn::MulAdd(hn::Mul(a, square), curve, a);
  const Vec complement = hn::Sub(splat(std::numbers::pi_v<float> / 2), angle);
  return hn::CopySignToAbs(hn::IfThenElse(is_steep, complement, angle), x);
}

/// By the addition formula, from a multiple of ln(2) / 2, whose tanh is (2^n - 1) / (2^n + 1), and
/// a minimax fit for the rest.
HWY_INLINE Vec tanh(Vec x) {
  const Vec a = at_most(hn::Abs(x), splat(10));
  const Vec rounded = hn::MulAdd(a, splat(2 * std::numbers::log2e_v<float>), splat(kRounder));
  const Vec r =
      hn::NegMulAdd(hn::Sub(rounded, splat(kRounder)), splat(std::numbers::ln2_v<float> / 2), a);
  const Vec square = hn::Mul(r, r);
  const Vec rest =
      hn::MulAdd(hn::Mul(r, square), polynomial(square, {-0.33331191F, 0.131063084F}), r);
  const Vec less = hn::Sub(power_in(rounded), splat(1));
  const Vec more = hn::Add(power_in(rounded), splat(1));
  return hn::CopySignToAbs(hn::Div(hn::MulAdd(more, rest, less), hn::MulAdd(less, rest, more)), x);
}

/// Below this, exp(-x) is near its overflow, and 1 + exp(x) is 1.
inline constexpr float kFarLeft = -80;

/// 1 + exp(-x), for x from `kFarLeft` on.
HWY_INLINE Vec sigmoid_divisor(Vec x) {
  const Vec minus = at_least(hn::Neg(x), splat(kFarLeft));
  const Vec rounded = hn::MulAdd(minus, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Vec digits = exp_of_small(without_doublings(minus, hn::Sub(rounded, splat(kRounder))));
  return hn::MulAdd(digits, power_in(rounded), splat(1));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec usual = hn::Div(splat(1), sigmoid_divisor(x));
  const auto is_far = hn::Lt(x, splat(kFarLeft));
  return HWY_LIKELY(hn::AllFalse(kFloats, is_far)) ? usual : hn::IfThenElse(is_far, exp(x), usual);
}

HWY_INLINE Vec silu(Vec x) {
  const Vec usual = hn::Div(x, sigmoid_divisor(x));
  const auto is_far = hn::Lt(x, splat(kFarLeft));
  if (HWY_LIKELY(hn::AllFalse(kFloats, is_far))) return usual;
  // x meets the exponential before its scaling, which may leave few digits.
  const Vec kept = at_least(x, splat(-110));
  const Vec n = doublings(kept);
  return hn::IfThenElse(is_far, scaled(hn::Mul(kept, exp_of_small(without_doublings(kept, n))), n),
                        usual);
}

/// Two minimax fits: of erf(x) / x up to 1, and of the eighth root of erfc(x) from there on.
HWY_INLINE Vec erf(Vec x) {
  const Vec a = at_most(hn::Abs(x), splat(4));
  const Vec near = polynomial(hn::Mul(a, a), {0.128379123F, -0.376123263F, 0.112801805F,
                                              -0.0267113194F, 0.00491755937F, -0.00056314508F});
  Vec root =
      polynomial(hn::Sub(a, splat(1)), {0.793580204F, -0.261780639F, -0.0404340611F, 0.0185979243F,
                                        0.00288170597F, -0.00161432059F, 0.000161673776F});
  root = hn::Mul(root, root);
  root = hn::Mul(root, root);
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(1)), hn::MulAdd(a, near, a),
                                          hn::NegMulAdd(root, root, splat(1))),
                           x);
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec gate = hn::Add(erf(hn::Mul(x, splat(std::numbers::sqrt2_v<float> / 2))), splat(1));
  return hn::Mul(hn::Mul(x, splat(0.5F)), gate);
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
