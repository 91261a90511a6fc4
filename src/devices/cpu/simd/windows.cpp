// Pools and depthwise convolutions, a row of the result at a time, with channels across the lanes.
#include "devices/cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// The taps of the window at one position that fall inside the image.
struct Taps {
  HWY_INLINE Taps(const WindowRow& row, std::int64_t position)
      : origin(position * row.stride - row.before), end(row.kernel) {
    if (origin < 0) begin = std::min(end, (row.dilation - 1 - origin) / row.dilation);
    if (origin + (end - 1) * row.dilation >= row.width) {
      end = std::max(begin, (row.width - origin + row.dilation - 1) / row.dilation);
    }
  }

  /// Calls `visit(offset in the image, offset in the weights)` for each, in row-major order.
  template <class Visit>
  HWY_INLINE void for_each(const WindowRow& row, Visit visit) const {
    for (const WindowRow::Line& line : row.lines) {
      for (std::int64_t tap = begin; tap < end; ++tap) {
        visit(line.image + (origin + tap * row.dilation) * row.channels,
              line.weights + tap * row.channels);
      }
    }
  }

  float count(const WindowRow& row) const {
    return static_cast<float>(std::ssize(row.lines) * (end - begin));
  }

  std::int64_t origin;
  std::int64_t begin = 0;
  std::int64_t end;
};

/// Calls `body(taps, channel, offset in the result, lanes)` for each vector of the row.
template <class Body>
HWY_INLINE void for_each_window(const WindowRow& row, Body body) {
  for (std::int64_t position = 0; position < row.result_width; ++position) {
    const Taps taps(row, position);
    for_each_vector(row.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
      body(taps, channel, position * row.channels + channel, lanes);
    });
  }
}

/// `kCount` neighbouring windows, which share the weights and overlap in the image. Each edge of
/// the image is met by testing its columns, once for all of them.
template <std::int64_t kKernel, std::int64_t kStride, std::int64_t kCount, bool kIsInside>
HWY_INLINE void depthwise_group(const WindowRow& row, std::int64_t position, const float* x,
                                const float* weights, float* y, const Finish& finish) {
  const std::int64_t channels = row.channels;
  const std::int64_t origin = position * kStride - row.before;
  for_each_vector(channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
    Vec sums[kCount];
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
    for (const WindowRow::Line& line : row.lines) {
      Vec taps[kKernel];
#pragma GCC unroll 16
      for (std::int64_t tap = 0; tap < kKernel; ++tap) {
        taps[tap] = lanes.load(weights + line.weights + tap * channels + channel);
      }
      std::int64_t at = line.image + origin * channels + channel;
#pragma GCC unroll 32
      for (std::int64_t column = 0; column < (kCount - 1) * kStride + kKernel;
           ++column, at += channels) {
        if (!kIsInside && (origin + column < 0 || origin + column >= row.width)) continue;
        const Vec element = lanes.load(x + at);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kCount; ++i) {
          const std::int64_t tap = column - i * kStride;
          if (tap >= 0 && tap < kKernel) sums[i] = hn::MulAdd(element, taps[tap], sums[i]);
        }
      }
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kCount; ++i) {
      store_finished(sums[i], finish, y, channel, (position + i) * channels + channel, lanes);
    }
  });
}

constexpr std::int64_t kGroup = 7;

template <std::int64_t kKernel, std::int64_t kStride>
HWY_NOINLINE void depthwise_in_groups(WindowRow row, const float* x, const float* weights, float* y,
                                      Finish finish) {
  for (std::int64_t next = 0; next < row.result_width; next += kGroup) {
    const std::int64_t position = std::min(next, row.result_width - kGroup);  // The last overlaps.
    const std::int64_t origin = position * kStride - row.before;
    if (origin >= 0 && origin + (kGroup - 1) * kStride + kKernel <= row.width) {
      depthwise_group<kKernel, kStride, kGroup, true>(row, position, x, weights, y, finish);
    } else {
      depthwise_group<kKernel, kStride, kGroup, false>(row, position, x, weights, y, finish);
    }
  }
}

void depthwise(const WindowRow& row, const float* x, const float* weights, float* y,
               const Finish& finish) {
  if (kLanes > 1 && row.kernel == 3 && row.dilation == 1 && row.result_width >= kGroup) {
    if (row.stride == 1) return depthwise_in_groups<3, 1>(row, x, weights, y, finish);
    if (row.stride == 2) return depthwise_in_groups<3, 2>(row, x, weights, y, finish);
  }
  for_each_window(
      row, [&](const Taps& taps, std::int64_t channel, std::int64_t at, auto lanes) HWY_ATTR {
        Vec sum = hn::Zero(kFloats);
        taps.for_each(row, [&](std::int64_t image, std::int64_t weight) HWY_ATTR {
          sum = hn::MulAdd(lanes.load(x + image + channel), lanes.load(weights + weight + channel),
                           sum);
        });
        store_finished(sum, finish, y, channel, at, lanes);
      });
}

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

void depthwise_weight_grad(const WindowRow& given, const float* x, const float* dy, float* dw) {
  const WindowRow row = given;
  for_each_window(
      row, [&](const Taps& taps, std::int64_t channel, std::int64_t at, auto lanes) HWY_ATTR {
        const Vec share = lanes.load(dy + at);
        taps.for_each(row, [&](std::int64_t image, std::int64_t weight) HWY_ATTR {
          float* sum = dw + weight + channel;
          lanes.store(hn::MulAdd(lanes.load(x + image + channel), share, lanes.load(sum)), sum);
        });
      });
}

}  // namespace

const WindowKernels& window_table() {
  static constexpr WindowKernels kTable{
      depthwise, max_pool, average_pool, depthwise_weight_grad, max_pool_grad, average_pool_grad};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(window_table);
const WindowKernels& window_kernels() { return HWY_DYNAMIC_DISPATCH(window_table)(); }

}  // namespace spool::cpu::simd
#endif
