// The steps of scalar expressions on f32, its folds, and the optimiser's update.
#include "devices/cpu/simd/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/elements.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/math-inl.hpp"
#include "devices/cpu/simd/wide_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::Fold;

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
HWY_INLINE Vec round(Vec x) { return hn::CopySign(hn::Round(x), x); }
HWY_INLINE Vec sqrt(Vec x) { return hn::Sqrt(x); }
HWY_INLINE Vec rsqrt(Vec x) { return hn::Div(splat(1), hn::Sqrt(x)); }
HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec sub(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec mul(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec div(Vec a, Vec b) { return hn::Div(a, b); }
HWY_INLINE Vec copysign(Vec a, Vec b) { return hn::CopySign(a, b); }

ElementKernels::Step find_step(ScalarOp op) {
  using enum ScalarOp;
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
    case kRound: return unary<round>;
    case kSin: return wave<false>;
    case kCos: return wave<true>;
    case kAtan: return unary<atan>;
    case kExpm1: return unary<expm1>;
    case kLog1p: return unary<log1p>;
    case kExp2: return unary<exp2>;
    case kLog2: return each<log2_of>;
    case kLog10: return each<log10_of>;
    case kErfc: return each<erfc_of>;
    case kSilu: return unary<silu>;
    case kPow: return each<pow_of>;
    case kCopySign: return binary<copysign>;
    case kAdd: return binary<add>;
    case kSub: return binary<sub>;
    case kMul: return binary<mul>;
    case kDiv: return binary<div>;
    case kMax: return binary<maximum>;
    case kMin: return binary<minimum>;
    default: return nullptr;
  }
}

template <Vec (*kFold)(Vec, Vec)>
void fold_columns(void* into, const void* matrix, std::int64_t rows, std::int64_t columns) {
  auto* totals = static_cast<float*>(into);
  const auto* x = static_cast<const float*>(matrix);
  for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vec total = lanes.load(x + i);
    for (std::int64_t row = 1; row < rows; ++row)
      total = kFold(total, lanes.load(x + row * columns + i));
    lanes.store(kFold(lanes.load(totals + i), total), totals + i);
  });
}

template <Vec (*kFold)(Vec, Vec), Fold kWhich>
void fold_row(void* into, const void* row, std::int64_t count) {
  constexpr float kIdentities[] = {0, 1, -kInfinity, kInfinity};
  const Vec identity = splat(kIdentities[static_cast<int>(kWhich)]);
  float& total = *static_cast<float*>(into);
  const auto* x = static_cast<const float*>(row);
  // Four chains, as each step waits for the one before.
  Vec partials[] = {identity, identity, identity, identity};
  for (; count >= 4 * kLanes; count -= 4 * kLanes) {
    for (Vec& partial : partials) {
      partial = kFold(partial, Whole::load(x));
      x += kLanes;
    }
  }
  Vec partial = kFold(kFold(partials[0], partials[1]), kFold(partials[2], partials[3]));
  for_each_vector(count, [&](std::int64_t i, auto lanes) HWY_ATTR {
    partial = kFold(partial, lanes.or_else(lanes.load(x + i), identity));
  });
  if constexpr (kWhich == Fold::kSum) {
    total += sum_of_lanes(partial);
  } else {
    HWY_ALIGN float each[kLanes];
    hn::Store(partial, kFloats, each);
    for (const float lane : each) total = hn::GetLane(kFold(splat(total), splat(lane)));
  }
}

FoldLoops find_fold(Fold fold) {
  if (fold == Fold::kSum) return {fold_columns<add>, fold_row<add, Fold::kSum>};
  if (fold == Fold::kProduct) return {fold_columns<mul>, fold_row<mul, Fold::kProduct>};
  if (fold == Fold::kMax) return {fold_columns<maximum>, fold_row<maximum, Fold::kMax>};
  return {fold_columns<minimum>, fold_row<minimum, Fold::kMin>};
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

const ElementKernels& element_table() {
  static constexpr ElementKernels kTable{find_step, find_fold, adam};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(element_table);
const ElementKernels& element_kernels() { return HWY_DYNAMIC_DISPATCH(element_table)(); }

}  // namespace spool::cpu::simd
#endif
