// Convolutions whose groups fit in a vector, a row of the result at a time, with channels across
// the lanes.
#include "devices/cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// The windows that are computed together: they share the weights, and overlap in the image.
constexpr std::int64_t kGroup = 7;

template <std::int64_t kKernel, std::int64_t kStride>
struct Group {
  static constexpr std::int64_t kSpan = (kGroup - 1) * kStride + kKernel;

  HWY_INLINE Group(const WindowRow& row, std::int64_t position)
      : origin(position * kStride - row.before), width(row.width), channels(row.channels) {}

  bool is_inside() const { return origin >= 0 && origin + kSpan <= width; }

  /// Calls `meet(element, window, tap)` wherever one line of the image is under a window, with
  /// `load(offset)` for the element. An edge is met by testing its columns, once for all windows.
  template <bool kIsInside, class Load, class Meet>
  HWY_INLINE void sweep(const WindowRow::Line& line, Load load, Meet meet) const {
    std::int64_t at = line.image + origin * channels;
#pragma GCC unroll 32
    for (std::int64_t column = 0; column < kSpan; ++column, at += channels) {
      if (!kIsInside && (origin + column < 0 || origin + column >= width)) continue;
      const Vec element = load(at);
#pragma GCC unroll 16
      for (std::int64_t window = 0; window < kGroup; ++window) {
        const std::int64_t tap = column - window * kStride;
        if (tap >= 0 && tap < kKernel) meet(element, window, tap);
      }
    }
  }

  std::int64_t origin;
  std::int64_t width;
  std::int64_t channels;
};

/// For each lane, the lane that has channel `member` of its group.
HWY_INLINE auto member_lanes(std::int64_t group, std::int64_t member) {
  const hn::RebindToSigned<Floats> numbers;
  const auto starts = hn::And(hn::Iota(numbers, 0), hn::Set(numbers, static_cast<int>(-group)));
  return hn::IndicesFromVec(kFloats, hn::Add(starts, hn::Set(numbers, static_cast<int>(member))));
}

template <std::int64_t kKernel, std::int64_t kStride, bool kMixes, bool kIsInside>
HWY_INLINE void convolve_group(const WindowRow& row, std::int64_t position, std::int64_t group,
                               const float* x, const float* weights, float* y,
                               const Finish& finish) {
  const Group<kKernel, kStride> windows(row, position);
  const std::int64_t channels = row.channels;
  const std::int64_t members = kMixes ? group : 1;
  for_each_vector(channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
    Vec sums[kGroup];
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
    for (const WindowRow::Line& line : row.lines) {
      for (std::int64_t member = 0; member < members; ++member) {
        const float* const first = weights + line.weights * members + member * channels + channel;
        Vec taps[kKernel];
#pragma GCC unroll 16
        for (std::int64_t tap = 0; tap < kKernel; ++tap)
          taps[tap] = lanes.load(first + tap * members * channels);
        [[maybe_unused]] const auto picks = member_lanes(members, member);
        windows.template sweep<kIsInside>(
            line,
            [&](std::int64_t at) HWY_ATTR {
              const Vec element = lanes.load(x + at + channel);
              return kMixes ? hn::TableLookupLanes(element, picks) : element;
            },
            [&](Vec element, std::int64_t window, std::int64_t tap)
                HWY_ATTR { sums[window] = hn::MulAdd(element, taps[tap], sums[window]); });
      }
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kGroup; ++i) {
      if (!kIsInside && position + i >= row.result_width) break;
      store_finished(sums[i], finish, y, channel, (position + i) * channels + channel, lanes);
    }
  });
}

template <std::int64_t kKernel, std::int64_t kStride, bool kMixes>
HWY_NOINLINE HWY_FLATTEN void convolve_in_groups(WindowRow row, std::int64_t group, const float* x,
                                                 const float* weights, float* y, Finish finish) {
  for (std::int64_t position = 0; position < row.result_width; position += kGroup) {
    if (Group<kKernel, kStride>(row, position).is_inside() &&
        position + kGroup <= row.result_width) {
      convolve_group<kKernel, kStride, kMixes, true>(row, position, group, x, weights, y, finish);
    } else {
      convolve_group<kKernel, kStride, kMixes, false>(row, position, group, x, weights, y, finish);
    }
  }
}

template <std::int64_t kKernel, std::int64_t kStride>
HWY_NOINLINE HWY_FLATTEN void weight_grad_in_groups(WindowRow row, const float* x, const float* dy,
                                                    float* dw) {
  const std::int64_t channels = row.channels;
  for_each_vector(channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
    for (const WindowRow::Line& line : row.lines) {
      Vec sums[kKernel][2];  // For even and odd windows, as each addition waits for the last.
      for (auto& [even, odd] : sums) even = odd = hn::Zero(kFloats);
      for (std::int64_t position = 0; position < row.result_width; position += kGroup) {
        const std::int64_t count = row.result_width - position;
        Vec slopes[kGroup];
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kGroup; ++i)
          slopes[i] =
              i < count ? lanes.load(dy + (position + i) * channels + channel) : hn::Zero(kFloats);
        const auto add_windows = [&](std::int64_t windows) HWY_ATTR {
          Group<kKernel, kStride>(row, position)
              .template sweep<false>(
                  line, [&](std::int64_t at) HWY_ATTR { return lanes.load(x + at + channel); },
                  [&](Vec element, std::int64_t window, std::int64_t tap) HWY_ATTR {
                    Vec& sum = sums[tap][window % 2];
                    if (window < windows) sum = hn::MulAdd(element, slopes[window], sum);
                  });
        };
        count >= kGroup ? add_windows(kGroup) : add_windows(count);
      }
#pragma GCC unroll 16
      for (std::int64_t tap = 0; tap < kKernel; ++tap) {
        float* const total = dw + line.weights + tap * channels + channel;
        lanes.store(hn::Add(lanes.load(total), hn::Add(sums[tap][0], sums[tap][1])), total);
      }
    }
  });
}

/// Calls `run.operator()<kernel, stride>()` if the row's window is one of these kernels, and says
/// so.
template <std::int64_t... kKernel, class Run>
HWY_INLINE bool with_constant_window(const WindowRow& row, Run run) {
  if constexpr (kLanes < 8 && !HWY_ARCH_ARM_A64) {
    return false;  // The older targets do not repay the code.
  } else {
    if (row.dilation != 1 || row.stride > 2) return false;
    return ((row.kernel == kKernel && (row.stride == 1 ? run.template operator()<kKernel, 1>()
                                                       : run.template operator()<kKernel, 2>(),
                                       true)) ||
            ...);
  }
}

/// `kCount` neighbouring windows of any kind, which must all have these taps.
template <std::int64_t kCount>
HWY_INLINE void convolve_windows(const WindowRow& row, const Taps& taps, std::int64_t position,
                                 std::int64_t group, const float* x, const float* weights, float* y,
                                 const Finish& finish) {
  const std::int64_t step = row.stride * row.channels;
  for_each_vector(row.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
    Vec sums[kCount];
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
    taps.for_each(row, [&](std::int64_t image, std::int64_t weight) HWY_ATTR {
      for (std::int64_t member = 0; member < group; ++member) {
        const Vec tap = lanes.load(weights + weight * group + member * row.channels + channel);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kCount; ++i) {
          Vec element = lanes.load(x + image + i * step + channel);
          if (group > 1) element = hn::TableLookupLanes(element, member_lanes(group, member));
          sums[i] = hn::MulAdd(element, tap, sums[i]);
        }
      }
    });
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kCount; ++i)
      store_finished(sums[i], finish, y, channel, (position + i) * row.channels + channel, lanes);
  });
}

HWY_NOINLINE HWY_FLATTEN void convolve_any(WindowRow row, std::int64_t group, const float* x,
                                           const float* weights, float* y, Finish finish) {
  for (std::int64_t position = 0; position < row.result_width;) {
    const Taps taps(row, position);
    const bool are_inside = position + kGroup <= row.result_width && taps.begin == 0 &&
                            Taps(row, position + kGroup - 1).end == row.kernel;
    if (are_inside) {
      convolve_windows<kGroup>(row, taps, position, group, x, weights, y, finish);
    } else {
      convolve_windows<1>(row, taps, position, group, x, weights, y, finish);
    }
    position += are_inside ? kGroup : 1;
  }
}

void convolve(const WindowRow& row, std::int64_t group, const float* x, const float* weights,
              float* y, const Finish& finish) {
  const auto apart = [&]<std::int64_t kKernel, std::int64_t kStride>() HWY_ATTR {
    convolve_in_groups<kKernel, kStride, false>(row, 1, x, weights, y, finish);
  };
  const auto mixing = [&]<std::int64_t kKernel, std::int64_t kStride>() HWY_ATTR {
    convolve_in_groups<kKernel, kStride, true>(row, group, x, weights, y, finish);
  };
  if (group == 1 ? with_constant_window<2, 3, 5, 7>(row, apart)
                 : with_constant_window<3>(row, mixing))
    return;
  convolve_any(row, group, x, weights, y, finish);
}

/// A tap at a time, along all the windows in which it is inside the image.
HWY_NOINLINE HWY_FLATTEN void weight_grad_of_any(WindowRow row, const float* x, const float* dy,
                                                 float* dw) {
  const std::int64_t channels = row.channels;
  for (std::int64_t tap = 0; tap < row.kernel; ++tap) {
    const std::int64_t shift = tap * row.dilation - row.before;
    const std::int64_t begin = shift < 0 ? (row.stride - 1 - shift) / row.stride : 0;
    const std::int64_t end =
        std::min(row.result_width, (row.width - shift + row.stride - 1) / row.stride);
    for (const WindowRow::Line& line : row.lines) {
      for_each_vector(channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
        Vec sums[4];  // As each addition waits for the last.
        for (Vec& sum : sums) sum = hn::Zero(kFloats);
        const auto add = [&](Vec& sum, std::int64_t at) HWY_ATTR {
          const float* const element = x + line.image + (at * row.stride + shift) * channels;
          sum = hn::MulAdd(lanes.load(element + channel), lanes.load(dy + at * channels + channel),
                           sum);
        };
        std::int64_t position = begin;
        while (position + std::ssize(sums) <= end) {
          for (Vec& sum : sums) add(sum, position++);
        }
        while (position < end) add(sums[0], position++);
        float* const total = dw + line.weights + tap * channels + channel;
        const Vec sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
        lanes.store(hn::Add(lanes.load(total), sum), total);
      });
    }
  }
}

void weight_grad(const WindowRow& row, const float* x, const float* dy, float* dw) {
  const auto in_groups = [&]<std::int64_t kKernel, std::int64_t kStride>()
                             HWY_ATTR { weight_grad_in_groups<kKernel, kStride>(row, x, dy, dw); };
  if (!with_constant_window<3, 5, 7>(row, in_groups)) weight_grad_of_any(row, x, dy, dw);
}

}  // namespace

const DepthwiseKernels& depthwise_table() {
  static constexpr DepthwiseKernels kTable{kLanes, convolve, weight_grad};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(depthwise_table);
const DepthwiseKernels& depthwise_kernels() { return HWY_DYNAMIC_DISPATCH(depthwise_table)(); }

}  // namespace spool::cpu::simd
#endif
