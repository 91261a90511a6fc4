#include "devices/cpu/simd/peaks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/peaks.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// Enough to hide the latency of every unit, and few enough to stay in registers.
constexpr std::int64_t kSums = HWY_ARCH_ARM_A64 ? 24 : 12;

float multiply_add(std::int64_t rounds, float factor) {
  const Vec by = splat(factor);
  Vec sums[kSums];
#pragma GCC unroll 24
  for (std::int64_t i = 0; i < kSums; ++i) sums[i] = splat(static_cast<float>(i));
  for (; rounds > 0; --rounds) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = hn::MulAdd(sum, by, by);
  }
  Vec total = hn::Zero(kFloats);
#pragma GCC unroll 24
  for (const Vec& sum : sums) total = hn::Add(total, sum);
  return sum_of_lanes(total);
}

void scale(float* x, std::int64_t count, float factor) {
  for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    lanes.store(hn::Mul(lanes.load(x + i), splat(factor)), x + i);
  });
}

}  // namespace

PeakKernels peak_table() {
  const char* const target = HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
  return {target, 2 * kSums * kLanes, multiply_add, scale};
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(peak_table);
PeakKernels peak_kernels() { return HWY_DYNAMIC_DISPATCH(peak_table)(); }

}  // namespace spool::cpu::simd
#endif
