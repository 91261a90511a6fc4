// The steps of scalar expressions, folds, and the optimiser's update.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/elements.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::Fold;
using Bool = std::uint8_t;

template <Vec (*kFunction)(Vec)>
void unary(void* result, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    lanes.store(kFunction(lanes.load(static_cast<const float*>(a) + i)),
                static_cast<float*>(result) + i);
  });
}

template <Vec (*kFunction)(Vec, Vec)>
void binary(void* result, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    lanes.store(kFunction(lanes.load(static_cast<const float*>(a) + i),
                          lanes.load(static_cast<const float*>(b) + i)),
                static_cast<float*>(result) + i);
  });
}

HWY_INLINE Vec neg(Vec x) { return hn::Neg(x); }
HWY_INLINE Vec abs(Vec x) { return hn::Abs(x); }
HWY_INLINE Vec relu(Vec x) { return at_least(x, hn::Zero(kFloats)); }
HWY_INLINE Vec floor(Vec x) { return hn::Floor(x); }
HWY_INLINE Vec sqrt(Vec x) { return hn::Sqrt(x); }
HWY_INLINE Vec rsqrt(Vec x) { return hn::Div(splat(1), hn::Sqrt(x)); }
HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec sub(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec mul(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec div(Vec a, Vec b) { return hn::Div(a, b); }

// Steps that change the width of an element are plain loops, which the compiler vectorises for
// this target.

template <class T, ScalarOp kOp>
void compare(void* result, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const T left = static_cast<const T*>(a)[i];
    const T right = static_cast<const T*>(b)[i];
    static_cast<Bool*>(result)[i] = kOp == ScalarOp::kEqual
                                        ? left == right
                                        : (kOp == ScalarOp::kLess ? left < right : left <= right);
  }
}

void select(void* result, const void* a, const void* b, const void* c, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float yes = static_cast<const float*>(b)[i];
    const float no = static_cast<const float*>(c)[i];
    static_cast<float*>(result)[i] = static_cast<const Bool*>(a)[i] != 0 ? yes : no;
  }
}

template <class From, bool kIsBool = false>
void to_float(void* result, const void* a, const void* /*b*/, const void* /*c*/,
              std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const From value = static_cast<const From*>(a)[i];
    static_cast<float*>(result)[i] = static_cast<float>(kIsBool ? value != 0 : value);
  }
}

template <class T>
ElementKernels::Step find_comparison(ScalarOp op) {
  if (op == ScalarOp::kEqual) return compare<T, ScalarOp::kEqual>;
  if (op == ScalarOp::kLess) return compare<T, ScalarOp::kLess>;
  return op == ScalarOp::kLessEqual ? compare<T, ScalarOp::kLessEqual> : nullptr;
}

ElementKernels::Step find_step(ScalarOp op, DType operand, DType result) {
  using enum ScalarOp;
  if (op == kCast && result == DType::kF32) {
    if (operand == DType::kBool) return to_float<Bool, true>;
    if (operand == DType::kU8) return to_float<std::uint8_t>;
    if (operand == DType::kI32) return to_float<std::int32_t>;
    if (operand == DType::kI64) return to_float<std::int64_t>;
  }
  if (operand == DType::kI64) return find_comparison<std::int64_t>(op);
  if (operand != DType::kF32) return nullptr;
  switch (op) {
    case kNeg: return unary<neg>;
    case kAbs: return unary<abs>;
    case kRelu: return unary<relu>;
    case kFloor: return unary<floor>;
    case kSqrt: return unary<sqrt>;
    case kRsqrt: return unary<rsqrt>;
    case kExp: return unary<exp>;
    case kLog: return unary<log>;
    case kErf: return unary<erf>;
    case kTanh: return unary<tanh>;
    case kSigmoid: return unary<sigmoid>;
    case kGelu: return unary<gelu>;
    case kAdd: return binary<add>;
    case kSub: return binary<sub>;
    case kMul: return binary<mul>;
    case kDiv: return binary<div>;
    case kMax: return binary<maximum>;
    case kMin: return binary<minimum>;
    case kSelect: return select;
    default: return find_comparison<float>(op);
  }
}

template <Vec (*kFold)(Vec, Vec)>
void fold_columns_with(float* totals, const float* x, std::int64_t rows, std::int64_t columns) {
  for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vec total = lanes.load(x + i);
    for (std::int64_t row = 1; row < rows; ++row)
      total = kFold(total, lanes.load(x + row * columns + i));
    lanes.store(kFold(lanes.load(totals + i), total), totals + i);
  });
}

void fold_columns(Fold fold, float* totals, const float* x, std::int64_t rows,
                  std::int64_t columns) {
  if (fold == Fold::kSum) return fold_columns_with<add>(totals, x, rows, columns);
  if (fold == Fold::kMax) return fold_columns_with<maximum>(totals, x, rows, columns);
  fold_columns_with<minimum>(totals, x, rows, columns);
}

template <Vec (*kFold)(Vec, Vec)>
float fold_row_with(float identity, float total, const float* x, std::int64_t count) {
  Vec partial = splat(identity);
  for_each_vector(count, [&](std::int64_t i, auto lanes) HWY_ATTR {
    partial = kFold(partial, lanes.or_else(lanes.load(x + i), splat(identity)));
  });
  if (kFold == add) return total + sum_of_lanes(partial);
  HWY_ALIGN float each[kLanes];
  hn::Store(partial, kFloats, each);
  for (const float lane : each) total = hn::GetLane(kFold(splat(total), splat(lane)));
  return total;
}

float fold_row(Fold fold, float total, const float* x, std::int64_t count) {
  if (fold == Fold::kSum) return fold_row_with<add>(0, total, x, count);
  if (fold == Fold::kMax) return fold_row_with<maximum>(-kInfinity, total, x, count);
  return fold_row_with<minimum>(kInfinity, total, x, count);
}

void adam(const ElementKernels::Adam& factors, float* const* results, const float* const* inputs,
          std::int64_t count) {
  const ElementKernels::Adam f = factors;  // Copies, which no store can change.
  const std::array in{inputs[0], inputs[1], inputs[2], inputs[3]};
  const std::array out{results[0], results[1], results[2]};
  for_each_vector(count, [&](std::int64_t i, auto lanes) HWY_ATTR {
    const Vec gradient = lanes.load(in[3] + i);
    const Vec weight = hn::Mul(lanes.load(in[0] + i), splat(f.keep));
    const Vec mean =
        hn::MulAdd(lanes.load(in[1] + i), splat(f.beta1), hn::Mul(gradient, splat(f.rest1)));
    const Vec square = hn::MulAdd(lanes.load(in[2] + i), splat(f.beta2),
                                  hn::Mul(hn::Mul(gradient, splat(f.rest2)), gradient));
    const Vec step =
        hn::Div(mean, hn::MulAdd(hn::Sqrt(square), splat(f.correction), splat(f.epsilon)));
    lanes.store(hn::NegMulAdd(step, splat(f.rate), weight), out[0] + i);
    lanes.store(mean, out[1] + i);
    lanes.store(square, out[2] + i);
  });
}

}  // namespace

ElementKernels element_table() { return {find_step, fold_columns, fold_row, adam}; }

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(element_table);
ElementKernels element_kernels() { return HWY_DYNAMIC_DISPATCH(element_table)(); }

}  // namespace spool::cpu::simd
#endif
