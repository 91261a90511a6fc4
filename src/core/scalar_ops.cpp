// What each scalar operator means.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "core/expression.hpp"

namespace spool {
namespace {

using enum ScalarOp;

double on_floats(ScalarOp op, double a, double b) {
  switch (op) {
    case kNeg: return -a;
    case kAbs: return std::abs(a);
    case kRelu: return a < 0 ? 0 : a;
    case kFloor: return std::floor(a);
    case kSqrt: return std::sqrt(a);
    case kRsqrt: return 1 / std::sqrt(a);
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kErf: return std::erf(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return 1 / (1 + std::exp(-a));
    case kGelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2);
    case kRound: return std::nearbyint(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kAtan: return std::atan(a);
    case kExpm1: return std::expm1(a);
    case kLog1p: return std::log1p(a);
    case kExp2: return std::exp2(a);
    case kLog2: return std::log2(a);
    case kLog10: return std::log10(a);
    case kErfc: return std::erfc(a);
    case kSilu: return std::max(a, lowest(DType::kF64)) / (1 + std::exp(-a));
    case kRem: return std::fmod(a, b);
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kPow: return std::pow(a, b);
    case kMax: return std::isnan(b) ? b : std::max(a, b);
    case kMin: return std::isnan(b) ? b : std::min(a, b);
    case kCopySign: return std::copysign(a, b);
    default: std::abort();
  }
}

template <class T>
std::uint64_t integer_power(T base, T exponent) {
  // A negative power of anything but 1 and -1 is a fraction, which truncates to 0.
  if (std::is_signed_v<T> && exponent < T{} && base != 1 && base != static_cast<T>(-1)) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return result;
}

/// `T` gives the order; the arithmetic is unsigned, so that it wraps.
template <class T>
std::uint64_t on_integers(ScalarOp op, T a, T b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  switch (op) {
    case kNeg: return 0 - left;
    case kAbs: return a < T{} ? 0 - left : left;
    case kRelu: return a < T{} ? 0 : left;
    case kFloor: return left;
    case kAdd: return left + right;
    case kSub: return left - right;
    case kMul: return left * right;
    case kDiv:
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0 - left;
      return b == 0 ? 0 : static_cast<std::uint64_t>(a / b);
    case kRem:
      if (b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1))) return 0;
      return static_cast<std::uint64_t>(a % b);
    case kPow: return integer_power(a, b);
    case kMax: return a < b ? right : left;
    case kMin: return b < a ? right : left;
    case kNot: return ~left;
    case kAnd: return left & right;
    case kOr: return left | right;
    case kXor: return left ^ right;
    case kShiftLeft: return right < 64 ? left << right : 0;
    case kShiftRight:
      return right < 64 ? static_cast<std::uint64_t>(a >> right) : 0 - (a < T{} ? 1ULL : 0);
    case kGcd: return std::gcd(a < T{} ? 0 - left : left, b < T{} ? 0 - right : right);
    default: std::abort();
  }
}

template <class T>
Scalar apply(ScalarOp op, DType result, T a, T b) {
  if (op == kEqual) return Scalar::from_bits(a == b);
  if (op == kLess) return Scalar::from_bits(a < b);
  if (op == kLessEqual) return Scalar::from_bits(a <= b);
  if constexpr (std::is_floating_point_v<T>) {
    return Scalar::of(result, on_floats(op, a, b));
  } else {
    return Scalar::of_integer(result, static_cast<std::int64_t>(on_integers(op, a, b)));
  }
}

}  // namespace

Scalar evaluate(ScalarOp op, DType operand, DType result, Scalar a, Scalar b, Scalar c) {
  if (op == kCast) return convert(a, operand, result);
  if (op == kNot && operand == DType::kBool) return Scalar::from_bits(a.integer() ^ 1);
  if (op == kSelect) return a.integer() != 0 ? b : c;
  if (is_float(operand)) return apply(op, result, a.real(), b.real());
  if (operand != DType::kU64) return apply(op, result, a.integer(), b.integer());
  return apply(op, result, static_cast<std::uint64_t>(a.integer()),
               static_cast<std::uint64_t>(b.integer()));
}

}  // namespace spool
