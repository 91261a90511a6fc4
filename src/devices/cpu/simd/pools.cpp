// Pools, a row of the result at a time, with channels across the lanes.
#include "devices/cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/pools.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Lanes>
HWY_INLINE Vec window_maximum(const WindowRow& row, const Taps& taps, const float* x, Lanes lanes) {
  Vec largest = splat(-kInfinity);
  taps.for_each(row, [&](std::int64_t image, std::int64_t)
                         HWY_ATTR { largest = maximum(largest, lanes.load(x + image)); });
  return largest;
}

void max_pool(const WindowRow& given, const float* x, float* y) {
  const WindowRow row = given;  // A copy, which no store can change.
  for_each_window(
      row, [&](const Taps& taps, std::int64_t channel, std::int64_t at, auto lanes)
               HWY_ATTR { lanes.store(window_maximum(row, taps, x + channel, lanes), y + at); });
}

void max_pool_grad(const WindowRow& given, const float* x, const float* dy, float* dx) {
  const WindowRow row = given;
  for_each_window(
      row, [&](const Taps& taps, std::int64_t channel, std::int64_t at, auto lanes) HWY_ATTR {
        const Vec largest = window_maximum(row, taps, x + channel, lanes);
        Vec unclaimed = lanes.load(dy + at);
        taps.for_each(row, [&](std::int64_t image, std::int64_t) HWY_ATTR {
          const Vec element = lanes.load(x + image + channel);
          const auto wins = hn::Or(hn::Eq(element, largest), hn::IsNaN(element));
          float* place = dx + image + channel;
          lanes.store(hn::Add(lanes.load(place), hn::IfThenElseZero(wins, unclaimed)), place);
          unclaimed = hn::IfThenZeroElse(wins, unclaimed);
        });
      });
}

void average_pool(const WindowRow& row, float divisor, const float* x, float* y) {
  for_each_window(
      row, [&](const Taps& taps, std::int64_t channel, std::int64_t at, auto lanes) HWY_ATTR {
        Vec sum = hn::Zero(kFloats);
        taps.for_each(row, [&](std::int64_t image, std::int64_t)
                               HWY_ATTR { sum = hn::Add(sum, lanes.load(x + image + channel)); });
        lanes.store(hn::Div(sum, splat(divisor != 0 ? divisor : taps.count(row))), y + at);
      });
}

void average_pool_grad(const WindowRow& row, float divisor, const float* dy, float* dx) {
  for_each_window(row, [&](const Taps& taps, std::int64_t channel, std::int64_t at,
                           auto lanes) HWY_ATTR {
    const Vec share = hn::Div(lanes.load(dy + at), splat(divisor != 0 ? divisor : taps.count(row)));
    taps.for_each(row, [&](std::int64_t image, std::int64_t) HWY_ATTR {
      lanes.store(hn::Add(lanes.load(dx + image + channel), share), dx + image + channel);
    });
  });
}

}  // namespace

const PoolKernels& pool_table() {
  static constexpr PoolKernels kTable{max_pool, average_pool, max_pool_grad, average_pool_grad};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(pool_table);
const PoolKernels& pool_kernels() { return HWY_DYNAMIC_DISPATCH(pool_table)(); }

}  // namespace spool::cpu::simd
#endif
