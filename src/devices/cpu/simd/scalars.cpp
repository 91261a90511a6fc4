// The steps and folds that are written for one element: those on integers, bools and f64, and the
// few on f32 that change the width of an element, call the C library, or fold a lone element.
#include "devices/cpu/simd/elements.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/scalars.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ScalarOp;
using primitives::Fold;

/// The type whose arithmetic wraps as T's should.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T> || sizeof(T) < 4,
                                    std::conditional_t<std::is_floating_point_v<T>, T, unsigned>,
                                    std::conditional_t<sizeof(T) == 4, unsigned, std::uint64_t>>;

template <class T, ScalarOp kOp>
HWY_INLINE T unary(T a) {
  if constexpr (kOp == kNeg) return static_cast<T>(-static_cast<Wrapping<T>>(a));
  if constexpr (kOp == kRelu) return a < 0 ? 0 : a;
  if constexpr (std::is_integral_v<T>) {
    if constexpr (kOp == kAbs) return a < 0 ? unary<T, kNeg>(a) : a;
    if constexpr (kOp == kNot) return static_cast<T>(~a);
  } else {
    if constexpr (kOp == kAbs) return std::abs(a);
    if constexpr (kOp == kFloor) return std::floor(a);
    if constexpr (kOp == kRound) return std::nearbyint(a);
    if constexpr (kOp == kSqrt) return std::sqrt(a);
    if constexpr (kOp == kExp) return std::exp(a);
    if constexpr (kOp == kLog) return std::log(a);
    if constexpr (kOp == kErf) return std::erf(a);
    if constexpr (kOp == kTanh) return std::tanh(a);
    if constexpr (kOp == kSin) return std::sin(a);
    if constexpr (kOp == kCos) return std::cos(a);
    if constexpr (kOp == kSigmoid) return 1 / (1 + std::exp(-a));
    if constexpr (kOp == kAtan) return std::atan(a);
  }
}

template <class T, ScalarOp kOp>
HWY_INLINE T binary(T a, T b) {
  const auto left = static_cast<Wrapping<T>>(a);   // NOLINT(bugprone-signed-char-misuse)
  const auto right = static_cast<Wrapping<T>>(b);  // NOLINT(bugprone-signed-char-misuse)
  if constexpr (kOp == kAdd) return static_cast<T>(left + right);
  if constexpr (kOp == kSub) return static_cast<T>(left - right);
  if constexpr (kOp == kMul) return static_cast<T>(left * right);
  if constexpr (std::is_integral_v<T>) {
    constexpr Wrapping<T> kBits = 8 * sizeof(T);
    [[maybe_unused]] const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
    if constexpr (kOp == kDiv) return static_cast<T>(negates ? 0 - left : (b == 0 ? 0 : a / b));
    if constexpr (kOp == kRem) return static_cast<T>(negates || b == 0 ? 0 : a % b);
    if constexpr (kOp == kMax) return a < b ? b : a;
    if constexpr (kOp == kMin) return b < a ? b : a;
    if constexpr (kOp == kAnd) return a & b;
    if constexpr (kOp == kOr) return a | b;
    if constexpr (kOp == kXor) return a ^ b;
    if constexpr (kOp == kShiftLeft) return static_cast<T>(right < kBits ? left << right : 0);
    if constexpr (kOp == kShiftRight) {
      const auto shifted = static_cast<T>(a >> std::min(right, kBits - 1));
      return std::is_signed_v<T> || right < kBits ? shifted : T{};
    }
  } else {
    if constexpr (kOp == kDiv) return a / b;
    if constexpr (kOp == kRem) return std::fmod(a, b);
    if constexpr (kOp == kPow) return std::pow(a, b);
    if constexpr (kOp == kCopySign) return std::copysign(a, b);
    if constexpr (kOp == kMax) return a < b || std::isnan(b) ? b : a;
    if constexpr (kOp == kMin) return b < a || std::isnan(b) ? b : a;
  }
}

template <class T, ScalarOp kOp>
HWY_INLINE Bool compare(T a, T b) {
  return kOp == kEqual ? a == b : (kOp == kLess ? a < b : a <= b);
}

HWY_INLINE Bool is_false(Bool a) { return a == 0; }

template <auto kFunction>
HWY_INLINE Bool on_truths(Bool a, Bool b) {
  return kFunction(a != 0, b != 0);
}

template <class T>
HWY_INLINE T chosen(Bool condition, T yes, T no) {
  return condition != 0 ? yes : no;
}

template <class T>
void select(void* result, const void* a, const void* b, const void* c, std::int64_t count) {
  loop_over<chosen<T>>(count, static_cast<T*>(result), static_cast<const Bool*>(a),
                       static_cast<const T*>(b), static_cast<const T*>(c));
}

ElementKernels::Step on_bools(ScalarOp op) {
  switch (op) {
    case kNot: return each<is_false>;
    case kAnd: return each<on_truths<binary<Bool, kAnd>>>;
    case kOr: return each<on_truths<binary<Bool, kOr>>>;
    case kXor: return each<on_truths<binary<Bool, kXor>>>;
    case kEqual: return each<on_truths<compare<Bool, kEqual>>>;
    case kSelect: return select<Bool>;
    default: return nullptr;
  }
}

/// Signed and unsigned share the loops in which they do not differ.
template <class T>
ElementKernels::Step on_integers(ScalarOp op) {
  using Bits = std::make_unsigned_t<T>;
  switch (op) {
    case kNeg: return each<unary<Bits, kNeg>>;
    case kNot: return each<unary<Bits, kNot>>;
    case kAdd: return each<binary<Bits, kAdd>>;
    case kSub: return each<binary<Bits, kSub>>;
    case kMul: return each<binary<Bits, kMul>>;
    case kAnd: return each<binary<Bits, kAnd>>;
    case kOr: return each<binary<Bits, kOr>>;
    case kXor: return each<binary<Bits, kXor>>;
    case kShiftLeft: return each<binary<Bits, kShiftLeft>>;
    case kEqual: return each<compare<Bits, kEqual>>;
    case kSelect: return select<Bits>;
    case kShiftRight: return each<binary<T, kShiftRight>>;
    case kDiv: return each<binary<T, kDiv>>;
    case kRem: return each<binary<T, kRem>>;
    case kMax: return each<binary<T, kMax>>;
    case kMin: return each<binary<T, kMin>>;
    case kLess: return each<compare<T, kLess>>;
    case kLessEqual: return each<compare<T, kLessEqual>>;
    default: break;
  }
  if constexpr (std::is_signed_v<T>) {
    if (op == kAbs) return each<unary<T, kAbs>>;
    if (op == kRelu) return each<unary<T, kRelu>>;
  }
  return nullptr;
}

template <class T>
ElementKernels::Step on_floats(ScalarOp op) {
  switch (op) {
    case kAdd: return each<binary<T, kAdd>>;
    case kMul: return each<binary<T, kMul>>;
    case kMax: return each<binary<T, kMax>>;
    case kMin: return each<binary<T, kMin>>;
    case kRem: return each<binary<T, kRem>>;
    case kEqual: return each<compare<T, kEqual>>;
    case kLess: return each<compare<T, kLess>>;
    case kLessEqual: return each<compare<T, kLessEqual>>;
    case kSelect: return select<T>;
    default: return nullptr;
  }
}

ElementKernels::Step on_doubles(ScalarOp op) {
  switch (op) {
    case kNeg: return each<unary<double, kNeg>>;
    case kAbs: return each<unary<double, kAbs>>;
    case kRelu: return each<unary<double, kRelu>>;
    case kFloor: return each<unary<double, kFloor>>;
    case kRound: return each<unary<double, kRound>>;
    case kSqrt: return each<unary<double, kSqrt>>;
    case kExp: return each<unary<double, kExp>>;
    case kLog: return each<unary<double, kLog>>;
    case kErf: return each<unary<double, kErf>>;
    case kTanh: return each<unary<double, kTanh>>;
    case kSigmoid: return each<unary<double, kSigmoid>>;
    case kSin: return each<unary<double, kSin>>;
    case kCos: return each<unary<double, kCos>>;
    case kAtan: return each<unary<double, kAtan>>;
    case kSub: return each<binary<double, kSub>>;
    case kDiv: return each<binary<double, kDiv>>;
    case kPow: return each<binary<double, kPow>>;
    case kCopySign: return each<binary<double, kCopySign>>;
    default: return on_floats<double>(op);
  }
}

ElementKernels::Step find_step(ScalarOp op, DType operand) {
  switch (operand) {
    case DType::kBool: return on_bools(op);
    case DType::kI8: return on_integers<std::int8_t>(op);
    case DType::kU8: return on_integers<std::uint8_t>(op);
    case DType::kI16: return on_integers<std::int16_t>(op);
    case DType::kU16: return on_integers<std::uint16_t>(op);
    case DType::kI32: return on_integers<std::int32_t>(op);
    case DType::kU32: return on_integers<std::uint32_t>(op);
    case DType::kI64: return on_integers<std::int64_t>(op);
    case DType::kU64: return on_integers<std::uint64_t>(op);
    case DType::kF32: return on_floats<float>(op);
    case DType::kF64: return on_doubles(op);
    default: return nullptr;
  }
}

template <class T, ScalarOp kOp>
void fold_columns(void* totals, const void* x, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    each<binary<T, kOp>>(totals, totals, static_cast<const T*>(x) + row * columns, nullptr,
                         columns);
  }
}

template <class T, ScalarOp kOp>
void fold_row(void* total, const void* x, std::int64_t count) {
  T held = *static_cast<T*>(total);
  for (std::int64_t i = 0; i < count; ++i) held = binary<T, kOp>(held, static_cast<const T*>(x)[i]);
  *static_cast<T*>(total) = held;
}

template <class T>
FoldLoops folds_of(Fold fold) {
  if (fold == Fold::kSum) return {fold_columns<T, kAdd>, fold_row<T, kAdd>};
  if (fold == Fold::kProduct) return {fold_columns<T, kMul>, fold_row<T, kMul>};
  if (fold == Fold::kMax) return {fold_columns<T, kMax>, fold_row<T, kMax>};
  return {fold_columns<T, kMin>, fold_row<T, kMin>};
}

FoldLoops find_fold(Fold fold, DType dtype) {
  if (dtype == DType::kI32) return folds_of<std::int32_t>(fold);
  if (dtype == DType::kI64) return folds_of<std::int64_t>(fold);
  return folds_of<double>(fold);
}

}  // namespace

const ScalarKernels& scalar_table() {
  static constexpr ScalarKernels kTable{find_step, find_fold};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(scalar_table);
const ScalarKernels& scalar_kernels() { return HWY_DYNAMIC_DISPATCH(scalar_table)(); }

}  // namespace spool::cpu::simd
#endif
