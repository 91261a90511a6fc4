#include "ops/math.hpp"

#include <numbers>

#include "ops/elementwise.hpp"

namespace spool::ops {
namespace {

/// Above this, 1 is lost beside the square of a number, even in f64.
constexpr double kLarge = 1e9;

template <class Function>
Value rounded_once(const Value& x, Function function) {
  return cast(function(widened(x)), x.dtype());
}

}  // namespace

Value tan(const Value& x) {
  return rounded_once(x, [](const Value& v) { return sin(v) / cos(v); });
}

Value asin(const Value& x) {
  return rounded_once(x, [](const Value& v) { return atan(v / sqrt((1 - v) * (1 + v))); });
}

Value acos(const Value& x) {
  return rounded_once(x, [](const Value& v) { return atan(sqrt((1 - v) / (1 + v))) * 2; });
}

Value sinh(const Value& x) {
  return rounded_once(x, [](const Value& v) {
    return where(less(abs(v), 20), (expm1(v) - expm1(-v)) * 0.5, sign(v) * cosh(v));
  });
}

Value cosh(const Value& x) {
  return rounded_once(x, [](const Value& v) {
    const Value root = exp(abs(v) * 0.5);  // Its square overflows before the result does.
    return root * 0.5 * root + 0.5 / root / root;
  });
}

Value asinh(const Value& x) {
  return rounded_once(x, [](const Value& v) {
    const Value a = abs(v);
    const Value moderate = log1p(a + a * a / (1 + sqrt(1 + a * a)));
    return sign(v) * where(less(a, kLarge), moderate, log(a) + std::numbers::ln2);
  });
}

Value acosh(const Value& x) {
  return rounded_once(x, [](const Value& v) {
    const Value moderate = log1p(v - 1 + sqrt(v - 1) * sqrt(v + 1));
    return where(less(v, kLarge), moderate, log(v) + std::numbers::ln2);
  });
}

Value atanh(const Value& x) {
  return rounded_once(x, [](const Value& v) { return (log1p(v) - log1p(-v)) * 0.5; });
}

Value softplus(const Value& x) {
  return rounded_once(x, [](const Value& v) { return maximum(v, 0) + log1p(exp(-abs(v))); });
}

Value gelu_tanh(const Value& x) {
  return rounded_once(x, [](const Value& v) {
    constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v * 0.5 * (tanh((v + v * v * v * 0.044715) * kSlope) + 1);
  });
}

Value sign(const Value& x) {
  const bool is_unsigned = info(x.dtype()).kind == DTypeKind::kUnsigned;
  return where(greater(x, 0), 1, is_unsigned ? x : where(less(x, 0), -1, x));
}

Value modulo(const Value& a, const Value& b) {
  const Value rest = rem(a, b);
  return where(where(less(b, 0), greater(rest, 0), less(rest, 0)), rest + b, rest);
}

}  // namespace spool::ops
