// One operand, element by element.
//
// The result has the operand's names. A function of real numbers gives f32 for integers, NaN
// outside its domain, and an infinity at a pole.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// -x. Also called `negative`.
SPOOL_API Value neg(const Value& x);
/// The magnitude. The least integer stays as it is. Also called `absolute`.
SPOOL_API Value abs(const Value& x);
/// -1, 0 or 1. NaN gives 0.
SPOOL_API Value sign(const Value& x);
/// Whether the sign bit is set, as it is in -0.
SPOOL_API Value signbit(const Value& x);
/// False for NaN and the infinities.
SPOOL_API Value isfinite(const Value& x);
/// Whether x is NaN.
SPOOL_API Value isnan(const Value& x);
/// Whether x is infinite.
SPOOL_API Value isinf(const Value& x);
/// x with numbers in the place of NaN and the infinities: for those, by default, the finite ends of
/// its type.
SPOOL_API Value nan_to_num(const Value& x, const Operand& nan = 0,
                           const std::optional<Operand>& posinf = {},
                           const std::optional<Operand>& neginf = {});
/// Flips every bit of an integer, or a bool. Also called `invert`.
SPOOL_API Value bitwise_not(const Value& x);
/// x².
SPOOL_API Value square(const Value& x);
/// 1 / x.
SPOOL_API Value reciprocal(const Value& x);
/// The square root. -0 stays -0.
SPOOL_API Value sqrt(const Value& x);
/// 1 / sqrt(x).
SPOOL_API Value rsqrt(const Value& x);
/// e to the power x.
SPOOL_API Value exp(const Value& x);
/// 2 to the power x.
SPOOL_API Value exp2(const Value& x);
/// exp(x) - 1, accurate near 0.
SPOOL_API Value expm1(const Value& x);
/// The natural logarithm.
SPOOL_API Value log(const Value& x);
/// The logarithm to base 2.
SPOOL_API Value log2(const Value& x);
/// The logarithm to base 10.
SPOOL_API Value log10(const Value& x);
/// log(1 + x), accurate near 0.
SPOOL_API Value log1p(const Value& x);
/// The sine, of radians.
SPOOL_API Value sin(const Value& x);
/// The cosine, of radians.
SPOOL_API Value cos(const Value& x);
/// The tangent, of radians.
SPOOL_API Value tan(const Value& x);
/// The inverse sine, from -π/2 to π/2. Also called `arcsin`.
SPOOL_API Value asin(const Value& x);
/// The inverse cosine, from 0 to π. Also called `arccos`.
SPOOL_API Value acos(const Value& x);
/// The inverse tangent, from -π/2 to π/2. Also called `arctan`.
SPOOL_API Value atan(const Value& x);
/// The hyperbolic sine.
SPOOL_API Value sinh(const Value& x);
/// The hyperbolic cosine.
SPOOL_API Value cosh(const Value& x);
/// The hyperbolic tangent.
SPOOL_API Value tanh(const Value& x);
/// The inverse hyperbolic sine. Also called `arcsinh`.
SPOOL_API Value asinh(const Value& x);
/// The inverse hyperbolic cosine. Also called `arccosh`.
SPOOL_API Value acosh(const Value& x);
/// The inverse hyperbolic tangent. Also called `arctanh`.
SPOOL_API Value atanh(const Value& x);
/// The error function.
SPOOL_API Value erf(const Value& x);
/// 1 - erf(x), accurate in the tail.
SPOOL_API Value erfc(const Value& x);
/// Rounds toward +∞.
SPOOL_API Value ceil(const Value& x);
/// Rounds toward -∞.
SPOOL_API Value floor(const Value& x);
/// Rounds toward 0.
SPOOL_API Value trunc(const Value& x);
/// Rounds to a multiple of 10 to the power `-decimals`, ties to even. Also called `rint`.
SPOOL_API Value round(const Value& x, std::int64_t decimals = 0);

/// maximum(x, 0).
SPOOL_API Value relu(const Value& x);
/// 1 / (1 + exp(-x)).
SPOOL_API Value sigmoid(const Value& x);
/// x × sigmoid(x).
SPOOL_API Value silu(const Value& x);
/// log(1 + exp(x)), without overflow.
SPOOL_API Value softplus(const Value& x);
/// The exact form, x Φ(x).
SPOOL_API Value gelu(const Value& x);
/// x, through which no gradient flows.
SPOOL_API Value stop_gradient(const Value& x);

inline Value operator-(const Value& x) { return neg(x); }

}  // namespace spool
