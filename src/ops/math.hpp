// The rarer functions, each a few scalar operators. Narrow floats are computed in f32.
#pragma once

#include <spool/ops.hpp>

namespace spool::ops {

Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value asinh(const Value& x);
Value acosh(const Value& x);
Value atanh(const Value& x);
/// log(1 + exp(x)), without overflow.
Value softplus(const Value& x);
/// GELU's approximation by a hyperbolic tangent.
Value gelu_tanh(const Value& x);

/// 1, -1, or x itself where that is zero or NaN.
Value sign(const Value& x);
/// The remainder that has the divisor's sign, as in Python.
Value modulo(const Value& a, const Value& b);

}  // namespace spool::ops
