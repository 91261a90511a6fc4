// The transforms of F(2x2, 3x3) and F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". Each is one map of a line, applied down and then across.
#include "devices/cpu/simd/winograd.hpp"

#include "primitives/matmul.hpp"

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
/// rest - factor * x.
HWY_INLINE Vec times_minus(float factor, Vec x, Vec rest) {
  return hn::NegMulAdd(splat(factor), x, rest);
}
HWY_INLINE Vec times(float factor, Vec x) { return hn::Mul(splat(factor), x); }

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
  static HWY_INLINE Line<4> output_grad(const Line<2>& y) {
    return {y[0], hn::Add(y[0], y[1]), hn::Sub(y[0], y[1]), hn::Neg(y[1])};
  }
  static HWY_INLINE Line<3> weights_grad(const Line<4>& m) {
    const Vec sum = hn::Add(m[1], m[2]);
    return {times_plus(0.5F, sum, m[0]), times(0.5F, hn::Sub(m[1], m[2])),
            times_plus(0.5F, sum, m[3])};
  }
};

/// It interpolates at 0, ±kNear, ±kFar and infinity. These two are exact in binary, and lose fewer
/// digits than 1 and 2.
struct Large {
  static constexpr std::size_t kSide = 4;
  static constexpr float kNear = 0.625F;
  static constexpr float kFar = 1.5F;
  static constexpr float kNear2 = kNear * kNear;
  static constexpr float kFar2 = kFar * kFar;
  /// The reciprocals of Lagrange's denominators.
  static constexpr float kAtZero = 1 / (kNear2 * kFar2);
  static constexpr float kAtNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
  static constexpr float kAtFar = 1 / (2 * kFar2 * (kFar2 - kNear2));

  static HWY_INLINE Line<6> weights(const Line<3>& g) {
    const Vec near = times_plus(kAtNear * kNear2, g[2], times(kAtNear, g[0]));
    const Vec far = times_plus(kAtFar * kFar2, g[2], times(kAtFar, g[0]));
    return {times(kAtZero, g[0]),
            times_plus(kAtNear * kNear, g[1], near),
            times_minus(kAtNear * kNear, g[1], near),
            times_plus(kAtFar * kFar, g[1], far),
            times_minus(kAtFar * kFar, g[1], far),
            g[2]};
  }
  static HWY_INLINE Line<6> input(const Line<6>& d) {
    const Vec near_even = times_minus(kFar2, d[2], d[4]);
    const Vec near_odd = times_minus(kFar2, d[1], d[3]);
    const Vec far_even = times_minus(kNear2, d[2], d[4]);
    const Vec far_odd = times_minus(kNear2, d[1], d[3]);
    return {times_minus(kNear2, times_minus(kFar2, d[0], d[2]), near_even),
            times_plus(kNear, near_odd, near_even),
            times_minus(kNear, near_odd, near_even),
            times_plus(kFar, far_odd, far_even),
            times_minus(kFar, far_odd, far_even),
            times_minus(kNear2, near_odd, times_minus(kFar2, d[3], d[5]))};
  }
  static HWY_INLINE Line<4> output(const Line<6>& m) {
    const Vec near_sum = hn::Add(m[1], m[2]);
    const Vec near_odd = times(kNear, hn::Sub(m[1], m[2]));
    const Vec far_sum = hn::Add(m[3], m[4]);
    const Vec far_odd = times(kFar, hn::Sub(m[3], m[4]));
    return {hn::Add(hn::Add(m[0], near_sum), far_sum), hn::Add(near_odd, far_odd),
            times_plus(kFar2, far_sum, times(kNear2, near_sum)),
            times_plus(kFar2, far_odd, times_plus(kNear2, near_odd, m[5]))};
  }
  static HWY_INLINE Line<6> output_grad(const Line<4>& y) {
    const Vec near_even = times_plus(kNear2, y[2], y[0]);
    const Vec near_odd = times_plus(kNear2, y[3], y[1]);
    const Vec far_even = times_plus(kFar2, y[2], y[0]);
    const Vec far_odd = times_plus(kFar2, y[3], y[1]);
    return {y[0],
            times_plus(kNear, near_odd, near_even),
            times_minus(kNear, near_odd, near_even),
            times_plus(kFar, far_odd, far_even),
            times_minus(kFar, far_odd, far_even),
            y[3]};
  }
  static HWY_INLINE Line<3> weights_grad(const Line<6>& m) {
    const Vec near = times(kAtNear, hn::Add(m[1], m[2]));
    const Vec far = times(kAtFar, hn::Add(m[3], m[4]));
    return {
        times_plus(kAtZero, m[0], hn::Add(near, far)),
        times_plus(kAtNear * kNear, hn::Sub(m[1], m[2]), times(kAtFar * kFar, hn::Sub(m[3], m[4]))),
        times_plus(kNear2, near, times_plus(kFar2, far, m[5]))};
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
      down[row] = load(static_cast<std::int64_t>(row), static_cast<std::int64_t>(column));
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

template <class Size>
struct Transforms {
  using Inside = WinogradTransforms::Inside;
  static constexpr auto kWide = static_cast<std::int64_t>(Size::kSide + 2);

  static HWY_INLINE auto loading(const float* from, std::int64_t position_stride) {
    return [=](std::int64_t row, std::int64_t column)
               HWY_ATTR { return Whole::load(from + (row * kWide + column) * position_stride); };
  }
  static HWY_INLINE auto storing(float* to, std::int64_t position_stride) {
    return [=](std::int64_t row, std::int64_t column, Vec x)
               HWY_ATTR { Whole::store(x, to + (row * kWide + column) * position_stride); };
  }

  static HWY_FLATTEN void weights(Strided<const float> taps, std::int64_t inputs, float* to,
                                  std::int64_t position_stride) {
    using primitives::kPanel;
    for (std::int64_t i = 0; i < inputs * kPanel; i += kLanes) {
      const float* const first = taps.data + i / kPanel * taps.column + i % kPanel;
      transform(
          Size::weights,
          [&](std::int64_t row, std::int64_t column)
              HWY_ATTR { return Whole::load(first + (3 * row + column) * taps.row); },
          storing(to + i, position_stride));
    }
  }

  static HWY_FLATTEN void input(const float* const* pixels, std::int64_t channels, float* to,
                                std::int64_t position_stride) {
    for (std::int64_t i = 0; i < channels; i += kLanes) {
      transform(
          Size::input,
          [&](std::int64_t row, std::int64_t column)
              HWY_ATTR { return Whole::load(pixels[row * kWide + column] + i); },
          storing(to + i, position_stride));
    }
  }

  static HWY_FLATTEN void output(const float* from, std::int64_t position_stride, Inside inside,
                                 Strided<float> to, const Finish& given) {
    const Finish finish = given;  // A copy, which no store can change.
    for (std::int64_t i = 0; i < inside.channels; i += kLanes) {
      transform(Size::output, loading(from + i, position_stride),
                [&](std::int64_t row, std::int64_t column, Vec x) HWY_ATTR {
                  if (row >= inside.rows || column >= inside.columns) return;
                  store_finished(x, finish, to.data, i, row * to.row + column * to.column + i,
                                 Whole());
                });
    }
  }

  static HWY_FLATTEN void output_grad(Strided<const float> from, Inside inside, float* to,
                                      std::int64_t position_stride) {
    for (std::int64_t i = 0; i < inside.channels; i += kLanes) {
      transform(
          Size::output_grad,
          [&](std::int64_t row, std::int64_t column) HWY_ATTR {
            if (row >= inside.rows || column >= inside.columns) return hn::Zero(kFloats);
            return Whole::load(from.data + row * from.row + column * from.column + i);
          },
          storing(to + i, position_stride));
    }
  }

  static HWY_FLATTEN void weights_grad(const float* from, std::int64_t position_stride,
                                       std::int64_t count, float* taps, std::int64_t tap_stride) {
    for (std::int64_t i = 0; i < count; i += kLanes) {
      transform(Size::weights_grad, loading(from + i, position_stride),
                [&](std::int64_t row, std::int64_t column, Vec x)
                    HWY_ATTR { Whole::store(x, taps + (3 * row + column) * tap_stride + i); });
    }
  }

  static constexpr WinogradTransforms kAll{Size::kSide, weights,     input,
                                           output,      output_grad, weights_grad};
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
