#include <cmath>
#include <numbers>

#include "ops/operands.hpp"

namespace spool {
namespace {

using enum ops::Takes;
using ops::composite;
using ops::elementwise;
using ops::formula;
using ops::kInfinite;
using ops::real_function;
using ops::scalar_operator;
using std::numbers::inv_sqrtpi;
using std::numbers::ln2;
using std::numbers::sqrt2;

/// The gradient of a function with this slope, which is given x and y.
template <Value (*kSlope)(const Value&, const Value&)>
Values chain(const Backward& b) {
  return {b.dy() * kSlope(b.input(0), b.output())};
}

Values no_gradient(const Backward& /*b*/) { return {Value()}; }

Values grad_of_gelu(const Backward& b) {
  const Value& x = b.input(0);
  const Value below = (erf(x * (1 / sqrt2)) + 1) * 0.5;
  const Value density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
  return {b.dy() * (below + x * density)};
}

Values grad_of_silu(const Backward& b) {
  const Value gate = sigmoid(b.input(0));
  return {b.dy() * gate * (b.input(0) * (1 - gate) + 1)};
}

Value slope_of_erf(const Value& x) { return exp(-(x * x)) * (2 * inv_sqrtpi); }

// clang-format off
const Op kNeg = scalar_operator<ScalarOp::kNeg>([](const Backward& b) {
  return Values{-b.dy()}; });
const Op kAbs = scalar_operator<ScalarOp::kAbs>([](const Backward& b) {
  return Values{where(less(b.input(0), 0), -b.dy(), where(greater(b.input(0), 0), b.dy(), 0))}; });
const Op kRelu = scalar_operator<ScalarOp::kRelu>([](const Backward& b) {
  return Values{where(less_equal(b.output(), 0), 0, b.dy())}; });
const Op kSqrt = scalar_operator<ScalarOp::kSqrt>([](const Backward& b) {
  return Values{b.dy() / (b.output() * 2)}; });
const Op kRsqrt = scalar_operator<ScalarOp::kRsqrt>([](const Backward& b) {
  return Values{b.dy() * b.output() / (b.input(0) * -2)}; });
const Op kExp = scalar_operator<ScalarOp::kExp>([](const Backward& b) {
  return Values{b.dy() * b.output()}; });
const Op kExp2 = scalar_operator<ScalarOp::kExp2>([](const Backward& b) {
  return Values{b.dy() * b.output() * ln2}; });
const Op kExpm1 = scalar_operator<ScalarOp::kExpm1>([](const Backward& b) {
  return Values{b.dy() * (b.output() + 1)}; });
const Op kLog = scalar_operator<ScalarOp::kLog>([](const Backward& b) {
  return Values{b.dy() / b.input(0)}; });
const Op kLog2 = scalar_operator<ScalarOp::kLog2>([](const Backward& b) {
  return Values{b.dy() / b.input(0) * std::numbers::log2e}; });
const Op kLog10 = scalar_operator<ScalarOp::kLog10>([](const Backward& b) {
  return Values{b.dy() / b.input(0) * std::numbers::log10e}; });
const Op kLog1p = scalar_operator<ScalarOp::kLog1p>([](const Backward& b) {
  return Values{b.dy() / (b.input(0) + 1)}; });
const Op kSin = scalar_operator<ScalarOp::kSin>([](const Backward& b) {
  return Values{b.dy() * cos(b.input(0))}; });
const Op kCos = scalar_operator<ScalarOp::kCos>([](const Backward& b) {
  return Values{-(b.dy() * sin(b.input(0)))}; });
const Op kAtan = scalar_operator<ScalarOp::kAtan>([](const Backward& b) {
  return Values{b.dy() / (b.input(0) * b.input(0) + 1)}; });
const Op kTanh = scalar_operator<ScalarOp::kTanh>([](const Backward& b) {
  return Values{b.dy() * (1 - b.output() * b.output())}; });
const Op kErf = scalar_operator<ScalarOp::kErf>([](const Backward& b) {
  return Values{b.dy() * slope_of_erf(b.input(0))}; });
const Op kErfc = scalar_operator<ScalarOp::kErfc>([](const Backward& b) {
  return Values{-(b.dy() * slope_of_erf(b.input(0)))}; });
const Op kSigmoid = scalar_operator<ScalarOp::kSigmoid>([](const Backward& b) {
  return Values{b.dy() * b.output() * (1 - b.output())}; });
// clang-format on
const Op kSilu = scalar_operator<ScalarOp::kSilu>(grad_of_silu);
const Op kGelu = scalar_operator<ScalarOp::kGelu>(grad_of_gelu);
const Op kFloor = scalar_operator<ScalarOp::kFloor>(no_gradient);
const Op kRound = scalar_operator<ScalarOp::kRound>(no_gradient);
const Op kNot = scalar_operator<ScalarOp::kNot>();

/// Above this, 1 is lost beside the exponential of a number, even in f64.
constexpr double kSteep = 40;
/// Above this, 1 is lost beside its square.
constexpr double kLarge = 1e9;
/// exp(a) / 2 is taken as exp(a - 1) times this, which overflows only if the result does.
constexpr double kHalfOfE = std::numbers::e / 2;

Value tan_of(const Value& x) { return sin(x) / cos(x); }
Value asin_of(const Value& x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Value acos_of(const Value& x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }
Value softplus_of(const Value& x) { return relu(x) + log1p(exp(-abs(x))); }
Value itself(const Value& x) { return x; }

Value sinh_of(const Value& x) {
  const Value a = abs(x);
  const Value is_steep = greater(a, kSteep);
  const Value rise = expm1(where(is_steep, a - 1, a));
  return copysign(where(is_steep, rise * kHalfOfE, (rise + rise / (rise + 1)) * 0.5), x);
}

Value cosh_of(const Value& x) {
  const Value a = abs(x);
  const Value is_steep = greater(a, kSteep);
  const Value power = exp(where(is_steep, a - 1, a));
  return where(is_steep, power * kHalfOfE, (power + 1 / power) * 0.5);
}

/// log(1 + excess), or log(2a) where a is too large to be squared on the way to `excess`.
Value area(const Value& a, const Value& excess) {
  const Value is_large = greater(a, kLarge);
  const Value logarithm = log1p(where(is_large, a - 1, excess));
  return where(is_large, logarithm + ln2, logarithm);
}

Value asinh_of(const Value& x) {
  const Value a = abs(x);
  const Value squared = a * a;
  return copysign(area(a, a + squared / (sqrt(squared + 1) + 1)), x);
}

Value acosh_of(const Value& x) {
  const Value above = x - 1;
  return area(x, above + sqrt(above * maximum(x + 1, 1)));
}

Value atanh_of(const Value& x) {
  const Value a = abs(x);
  return copysign(log1p(a * 2 / (1 - a)) * 0.5, x);
}

Value slope_of_tan(const Value& /*x*/, const Value& y) { return y * y + 1; }
Value slope_of_asin(const Value& x, const Value& /*y*/) { return rsqrt((1 - x) * (1 + x)); }
Value slope_of_acos(const Value& x, const Value& y) { return -slope_of_asin(x, y); }
Value slope_of_sinh(const Value& x, const Value& /*y*/) { return cosh(x); }
Value slope_of_cosh(const Value& x, const Value& /*y*/) { return sinh(x); }
Value slope_of_asinh(const Value& x, const Value& /*y*/) { return 1 / hypot(x, 1); }
Value slope_of_acosh(const Value& x, const Value& /*y*/) { return rsqrt(x - 1) * rsqrt(x + 1); }
Value slope_of_atanh(const Value& x, const Value& /*y*/) { return 1 / ((1 - x) * (1 + x)); }
Value slope_of_softplus(const Value& x, const Value& /*y*/) { return sigmoid(x); }

const Op kTan = composite<tan_of, chain<slope_of_tan>>("tan");
const Op kAsin = composite<asin_of, chain<slope_of_asin>>("asin");
const Op kAcos = composite<acos_of, chain<slope_of_acos>>("acos");
const Op kSinh = composite<sinh_of, chain<slope_of_sinh>>("sinh");
const Op kCosh = composite<cosh_of, chain<slope_of_cosh>>("cosh");
const Op kAsinh = composite<asinh_of, chain<slope_of_asinh>>("asinh");
const Op kAcosh = composite<acosh_of, chain<slope_of_acosh>>("acosh");
const Op kAtanh = composite<atanh_of, chain<slope_of_atanh>>("atanh");
const Op kSoftplus = composite<softplus_of, chain<slope_of_softplus>>("softplus");
const Op kStopGradient = composite<itself, no_gradient>("stop_gradient");

/// 1, -1, or `otherwise` where x is zero or NaN.
Value sign_or(const Value& x, const Value& otherwise) {
  const bool is_unsigned = info(x.dtype()).kind == DTypeKind::kUnsigned;
  return where(greater(x, 0), 1, is_unsigned ? x : where(less(x, 0), -1, otherwise));
}

/// An operation that rounds floats, and leaves integers alone.
Value to_whole(std::string_view name, const Value& x, Value (*of_float)(const Value&)) {
  return formula(name, kNumbers, {x},
                 [&](const Values& v) { return is_float(x.dtype()) ? of_float(v[0]) : v[0]; });
}

Value round_integer(const Value& x, std::int64_t decimals) {
  constexpr int kMostDigits = std::numeric_limits<std::uint64_t>::digits10;
  if (decimals >= 0) return x;
  if (decimals < -kMostDigits) return x * 0;
  std::uint64_t unit = 1;
  while (decimals++ < 0) unit *= 10;
  const Value size = cast(ops::magnitude(x), DType::kU64);
  const Value units = trunc_divide(size, unit);
  const Value is_up = greater(fmod(size, unit) + bitwise_and(units, 1), unit / 2);
  const Value rounded = cast((units + cast(is_up, DType::kU64)) * unit, x.dtype());
  return where(less(x, 0), -rounded, rounded);
}

Value round_float(const Value& x, std::int64_t decimals) {
  if (decimals == 0) return make(kRound, {x});
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  if (decimals < 0)
    return scale > highest(x.dtype()) ? where(isinf(x), x, x * 0) : round(x / scale) * scale;
  const Value scaled = x * scale;
  return where(isfinite(scaled), round(scaled) / scale, x);
}

}  // namespace

Value neg(const Value& x) { return elementwise("neg", kNumbers, {x}, kNeg); }
Value abs(const Value& x) { return elementwise("abs", kNumbers, {x}, kAbs); }
Value relu(const Value& x) { return elementwise("relu", kNumbers, {x}, kRelu); }
Value floor(const Value& x) { return elementwise("floor", kNumbers, {x}, kFloor); }
Value bitwise_not(const Value& x) { return elementwise("bitwise_not", kBits, {x}, kNot); }
Value sqrt(const Value& x) { return real_function(kSqrt, {x}); }
Value rsqrt(const Value& x) { return real_function(kRsqrt, {x}); }
Value exp(const Value& x) { return real_function(kExp, {x}); }
Value exp2(const Value& x) { return real_function(kExp2, {x}); }
Value expm1(const Value& x) { return real_function(kExpm1, {x}); }
Value log(const Value& x) { return real_function(kLog, {x}); }
Value log2(const Value& x) { return real_function(kLog2, {x}); }
Value log10(const Value& x) { return real_function(kLog10, {x}); }
Value log1p(const Value& x) { return real_function(kLog1p, {x}); }
Value sin(const Value& x) { return real_function(kSin, {x}); }
Value cos(const Value& x) { return real_function(kCos, {x}); }
Value tan(const Value& x) { return real_function(kTan, {x}); }
Value asin(const Value& x) { return real_function(kAsin, {x}); }
Value acos(const Value& x) { return real_function(kAcos, {x}); }
Value atan(const Value& x) { return real_function(kAtan, {x}); }
Value sinh(const Value& x) { return real_function(kSinh, {x}); }
Value cosh(const Value& x) { return real_function(kCosh, {x}); }
Value tanh(const Value& x) { return real_function(kTanh, {x}); }
Value asinh(const Value& x) { return real_function(kAsinh, {x}); }
Value acosh(const Value& x) { return real_function(kAcosh, {x}); }
Value atanh(const Value& x) { return real_function(kAtanh, {x}); }
Value erf(const Value& x) { return real_function(kErf, {x}); }
Value erfc(const Value& x) { return real_function(kErfc, {x}); }
Value sigmoid(const Value& x) { return real_function(kSigmoid, {x}); }
Value silu(const Value& x) { return real_function(kSilu, {x}); }
Value softplus(const Value& x) { return real_function(kSoftplus, {x}); }
Value gelu(const Value& x) { return real_function(kGelu, {x}); }

Value stop_gradient(const Value& x) {
  return elementwise("stop_gradient", kAnything, {x}, [](const Values& v) {
    return is_float(v[0].dtype()) ? make(kStopGradient, v) : v[0];
  });
}

Value square(const Value& x) {
  return elementwise("square", kNumbers, {x}, [](const Values& v) { return v[0] * v[0]; });
}

Value reciprocal(const Value& x) {
  return elementwise("reciprocal", kReals, {x}, [](const Values& v) { return 1 / v[0]; });
}

Value sign(const Value& x) {
  return formula("sign", kNumbers, {x},
                 [](const Values& v) { return sign_or(v[0], ops::scalar(v[0].dtype(), 0)); });
}

Value ops::sign_or_nan(const Value& x) {
  return formula("sign", kNumbers, {x}, [](const Values& v) { return sign_or(v[0], v[0]); });
}

Value signbit(const Value& x) {
  return formula("signbit", kAnything, {x}, [](const Values& v) {
    return less(is_float(v[0].dtype()) ? copysign(1, v[0]) : v[0], 0);
  });
}

Value isnan(const Value& x) {
  return elementwise("isnan", kAnything, {x},
                     [](const Values& v) { return not_equal(v[0], v[0]); });
}

Value isinf(const Value& x) {
  return formula("isinf", kReals, {x}, [](const Values& v) { return equal(abs(v[0]), kInfinite); });
}

Value nan_to_num(const Value& x, const Operand& nan, const std::optional<Operand>& posinf,
                 const std::optional<Operand>& neginf) {
  return ops::written("nan_to_num", {x}, [&] {
    if (!is_float(x.dtype())) return x;
    const ops::Operands all{x, nan, posinf.value_or(highest(x.dtype())),
                            neginf.value_or(lowest(x.dtype()))};
    return formula("nan_to_num", kReals, all, [](const Values& v) {
      return where(isnan(v[0]), v[1],
                   where(isinf(v[0]), where(greater(v[0], 0), v[2], v[3]), v[0]));
    });
  });
}

Value isfinite(const Value& x) {
  return formula("isfinite", kReals, {x},
                 [](const Values& v) { return less(abs(v[0]), kInfinite); });
}

Value ceil(const Value& x) {
  return to_whole("ceil", x, [](const Value& v) { return -floor(-v); });
}

Value trunc(const Value& x) {
  return to_whole("trunc", x, [](const Value& v) { return copysign(floor(abs(v)), v); });
}

Value round(const Value& x, std::int64_t decimals) {
  return formula("round", kNumbers, {x}, [&](const Values& v) {
    return is_float(x.dtype()) ? round_float(v[0], decimals) : round_integer(v[0], decimals);
  });
}

}  // namespace spool
