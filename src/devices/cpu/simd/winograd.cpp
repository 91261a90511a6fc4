// The transforms of F(2x2, 3x3) and F(4x4, 3x3), from Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". Each is one map of a line, applied down and then across.
#include "devices/cpu/simd/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

template <std::size_t kCount>
using Line = std::array<Vec, kCount>;

HWY_INLINE Vec times_plus(float factor, Vec x, Vec rest) {
  return hn::MulAdd(splat(factor), x, rest);
}

struct Small {
  static constexpr std::size_t kSide = 2;

  static HWY_INLINE Line<4> weights(const Line<3>& g) {
    const Vec ends = hn::Mul(hn::Add(g[0], g[2]), splat(0.5F));
    return {g[0], times_plus(0.5F, g[1], ends), times_plus(-0.5F, g[1], ends), g[2]};
  }
  static HWY_INLINE Line<4> input(const Line<4>& d) {
    return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[1], d[3])};
  }
  static HWY_INLINE Line<2> output(const Line<4>& m) {
    return {hn::Add(hn::Add(m[0], m[1]), m[2]), hn::Sub(hn::Sub(m[1], m[2]), m[3])};
  }
};

struct Large {
  static constexpr std::size_t kSide = 4;

  static HWY_INLINE Line<6> weights(const Line<3>& g) {
    const auto over = [](Vec x, float divisor) HWY_ATTR { return hn::Div(x, splat(divisor)); };
    const Vec near = hn::Add(g[0], g[2]);
    const Vec far = times_plus(4, g[2], g[0]);
    return {over(g[0], 4),
            over(hn::Add(near, g[1]), -6),
            over(hn::Sub(near, g[1]), -6),
            over(times_plus(2, g[1], far), 24),
            over(times_plus(-2, g[1], far), 24),
            g[2]};
  }
  static HWY_INLINE Line<6> input(const Line<6>& d) {
    const Vec near_even = times_plus(-4, d[2], d[4]);
    const Vec near_odd = times_plus(-4, d[1], d[3]);
    const Vec far_even = hn::Sub(d[4], d[2]);
    const Vec far_odd = hn::Sub(d[3], d[1]);
    return {times_plus(4, hn::Sub(d[0], d[2]), far_even),
            hn::Add(near_even, near_odd),
            hn::Sub(near_even, near_odd),
            times_plus(2, far_odd, far_even),
            times_plus(-2, far_odd, far_even),
            times_plus(-4, far_odd, hn::Sub(d[5], d[3]))};
  }
  static HWY_INLINE Line<4> output(const Line<6>& m) {
    const Vec near_sum = hn::Add(m[1], m[2]);
    const Vec near_difference = hn::Sub(m[1], m[2]);
    const Vec far_sum = hn::Add(m[3], m[4]);
    const Vec far_difference = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], near_sum), far_sum),
            times_plus(2, far_difference, near_difference), times_plus(4, far_sum, near_sum),
            hn::Add(times_plus(8, far_difference, near_difference), m[5])};
  }
};

template <std::size_t kFrom, std::size_t kTo, class Load, class Store>
HWY_INLINE void transform(Line<kTo> (*map)(const Line<kFrom>&), Load load, Store store) {
  Line<kFrom> rows[kTo];
#pragma GCC unroll 6
  for (std::size_t column = 0; column < kFrom; ++column) {
    Line<kFrom> down;
#pragma GCC unroll 6
    for (std::size_t row = 0; row < kFrom; ++row)
      down[row] = load(static_cast<std::int64_t>(row * kFrom + column));
    const Line<kTo> mapped = map(down);
#pragma GCC unroll 6
    for (std::size_t row = 0; row < kTo; ++row) rows[row][column] = mapped[row];
  }
#pragma GCC unroll 6
  for (std::size_t row = 0; row < kTo; ++row) {
    const Line<kTo> mapped = map(rows[row]);
#pragma GCC unroll 6
    for (std::size_t column = 0; column < kTo; ++column) {
      store(static_cast<std::int64_t>(row), static_cast<std::int64_t>(column), mapped[column]);
    }
  }
}

// The counts of channels are multiples of a panel, so no vector is ragged.
template <class Size>
struct Transforms {
  static constexpr auto kWide = static_cast<std::int64_t>(Size::kSide + 2);

  static HWY_FLATTEN void weights(const float* taps, std::int64_t count, float* to,
                                  std::int64_t position_stride) {
    for (std::int64_t i = 0; i < count; i += kLanes) {
      transform(
          Size::weights,
          [&](std::int64_t tap) HWY_ATTR { return Whole::load(taps + tap * count + i); },
          [&](std::int64_t row, std::int64_t column, Vec x)
              HWY_ATTR { Whole::store(x, to + (row * kWide + column) * position_stride + i); });
    }
  }

  static HWY_FLATTEN void input(const float* const* pixels, std::int64_t channels, float* to,
                                std::int64_t position_stride) {
    for (std::int64_t i = 0; i < channels; i += kLanes) {
      transform(
          Size::input, [&](std::int64_t pixel) HWY_ATTR { return Whole::load(pixels[pixel] + i); },
          [&](std::int64_t row, std::int64_t column, Vec x)
              HWY_ATTR { Whole::store(x, to + (row * kWide + column) * position_stride + i); });
    }
  }

  static HWY_FLATTEN void output(const float* from, std::int64_t position_stride, Strided<float> to,
                                 std::int64_t rows, std::int64_t columns, const Finish& given) {
    const Finish finish = given;  // A copy, which no store can change.
    for (std::int64_t i = 0; i < to.column; i += kLanes) {
      transform(
          Size::output,
          [&](std::int64_t position)
              HWY_ATTR { return Whole::load(from + position * position_stride + i); },
          [&](std::int64_t row, std::int64_t column, Vec x) HWY_ATTR {
            if (row >= rows || column >= columns) return;
            store_finished(x, finish, to.data, i, row * to.row + column * to.column + i, Whole());
          });
    }
  }

  static constexpr WinogradTransforms kAll{Size::kSide, weights, input, output};
};

}  // namespace

const WinogradKernels& winograd_table() {
  static constexpr WinogradKernels kTable{Transforms<Small>::kAll, Transforms<Large>::kAll};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(winograd_table);
const WinogradKernels& winograd_kernels() { return HWY_DYNAMIC_DISPATCH(winograd_table)(); }

}  // namespace spool::cpu::simd
#endif
