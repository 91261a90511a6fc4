// Each kernel makes a few passes over a group of rows. Only the first reads from far away, so the
// second fetches the next group.
#include "devices/cpu/simd/rows.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// The place in the next group that is like this one. It need not exist.
HWY_INLINE void fetch_next(const float* place, Rows group) {
  __builtin_prefetch(place + group.count * group.width, 0, 2);
}

/// For each row, the fold of `term(element)`.
template <class Fold, class Term>
HWY_INLINE Vec fold_rows(Rows group, const float* x, Term term) {
  Unfolded<Fold> rows;
  for (std::int64_t r = 0; r < group.count; ++r, x += group.width) {
    rows[r] = fold_along<Fold>(
        group.width, [=](std::int64_t i, auto lanes) HWY_ATTR { return term(lanes.load(x + i)); });
  }
  return rows.folded();
}

template <class Fold>
HWY_INLINE Vec fold_rows(Rows group, const float* x) {
  return fold_rows<Fold>(group, x, [](Vec element) HWY_ATTR { return element; });
}

/// `keep(weight, at, lanes)` is given each weight. Returns their totals.
template <class Keep>
HWY_INLINE Vec weigh(Rows group, const float* x, const PerRow& peaks, Keep keep) {
  Unfolded<Sum> totals;
  for (std::int64_t r = 0; r < group.count; ++r) {
    const Vec peak = splat(peaks[r]);
    const std::int64_t start = r * group.width;
    totals[r] = fold_along<Sum>(group.width, [=](std::int64_t i, auto lanes) HWY_ATTR {
      fetch_next(x + start + i, group);
      const Vec weight = weight_of(lanes.load(x + start + i), peak);
      keep(weight, start + i, lanes);
      return weight;
    });
  }
  return totals.folded();
}

void softmax(float* y, const float* x, Rows rows, const float* factors) {
  for_each_group(rows, [=](std::int64_t first, Rows group) HWY_ATTR {
    const float* const scores = x + first * rows.width;
    float* const weights = y + first * rows.width;
    const PerRow peaks(fold_rows<Peak>(group, scores));
    const Vec totals = weigh(group, scores, peaks,
                             [=](Vec weight, std::int64_t at, auto lanes)
                                 HWY_ATTR { lanes.store(weight, weights + at); });
    const PerRow shares(hn::Div(splat(1), totals));
    for (std::int64_t r = 0; r < group.count; ++r) {
      float* const row = weights + r * rows.width;
      const Vec factor = splat(factors != nullptr ? shares[r] * factors[first + r] : shares[r]);
      for_each_vector(rows.width, [=](std::int64_t i, auto lanes) HWY_ATTR {
        lanes.store(hn::Mul(lanes.load(row + i), factor), row + i);
      });
    }
  });
}

void log_sums(RowKernels::LogSum* sums, const float* x, Rows rows) {
  for_each_group(rows, [=](std::int64_t first, Rows group) HWY_ATTR {
    const float* const scores = x + first * rows.width;
    const PerRow peaks(fold_rows<Peak>(group, scores));
    const PerRow totals(weigh(group, scores, peaks, [](Vec, std::int64_t, auto) HWY_ATTR {}));
    for (std::int64_t r = 0; r < group.count; ++r)
      sums[first + r] = {peaks[r], std::log(totals[r])};
  });
}

void log_softmax(float* y, const float* x, Rows rows) {
  for_each_group(rows, [=](std::int64_t first, Rows group) HWY_ATTR {
    RowKernels::LogSum sums[kLanes];
    log_sums(sums, x + first * rows.width, group);
    for (std::int64_t r = 0; r < group.count; ++r) {
      const std::int64_t start = (first + r) * rows.width;
      const Vec largest = splat(sums[r].largest);
      const Vec log_total = splat(sums[r].log_total);
      for_each_vector(rows.width, [=](std::int64_t i, auto lanes) HWY_ATTR {
        lanes.store(hn::Sub(hn::Sub(lanes.load(x + start + i), largest), log_total), y + start + i);
      });
    }
  });
}

/// Of each row of a group. The mean is kept in two parts, so that a large one loses nothing: a
/// rough one, and the mean of what that leaves.
struct Moments {
  /// Turns one row's elements into their distance from the mean, in deviations.
  struct Normalizer {
    Vec rough, rest, inverse;

    HWY_INLINE Vec operator()(Vec x) const {
      return hn::Mul(hn::Sub(hn::Sub(x, rough), rest), inverse);
    }
  };

  HWY_INLINE Normalizer operator[](std::int64_t r) const {
    return {splat(rough[r]), splat(rest[r]), splat(inverse[r])};
  }

  PerRow rough, rest, inverse;
};

HWY_INLINE Vec mean_of(Vec sums, Rows group) {
  return hn::Div(sums, splat(static_cast<float>(group.width)));
}

HWY_INLINE Vec inverse_root(Vec mean_square, const Norm& norm) {
  return hn::Div(splat(1), hn::Sqrt(hn::Add(mean_square, splat(norm.epsilon))));
}

/// Meanwhile it fetches the next group, and the group's results.
Moments moments_of(Rows group, const float* x, const float* results, const Norm& norm) {
  const PerRow rough(mean_of(fold_rows<Sum>(group, x), group));
  Unfolded<Sum> sums;
  Unfolded<Sum> squares;
  for (std::int64_t r = 0; r < group.count; ++r) {
    const std::int64_t start = r * group.width;
    const Vec centre = splat(rough[r]);
    Vec sum = hn::Zero(kFloats);
    squares[r] = fold_along<Sum>(group.width, [&](std::int64_t i, auto lanes) HWY_ATTR {
      fetch_next(x + start + i, group);
      __builtin_prefetch(results + start + i, 1);
      const Vec centred =
          lanes.or_else(hn::Sub(lanes.load(x + start + i), centre), hn::Zero(kFloats));
      sum = hn::Add(sum, centred);
      return hn::Mul(centred, centred);
    });
    sums[r] = sum;
  }
  const Vec rest = mean_of(sums.folded(), group);
  const Vec variance = hn::NegMulAdd(rest, rest, mean_of(squares.folded(), group));
  return {rough, PerRow(rest), PerRow(inverse_root(at_least(variance, hn::Zero(kFloats)), norm))};
}

void normalize_rms(float* y, const float* x, Rows group, const Norm& norm) {
  const Vec squares =
      fold_rows<Sum>(group, x, [](Vec element) HWY_ATTR { return hn::Mul(element, element); });
  const PerRow inverses(inverse_root(mean_of(squares, group), norm));
  for (std::int64_t r = 0; r < group.count; ++r, x += group.width, y += group.width) {
    const Vec inverse = splat(inverses[r]);
    for_each_vector(group.width, [=, scale = norm.scale](std::int64_t i, auto lanes) HWY_ATTR {
      fetch_next(x + i, group);
      lanes.store(hn::Mul(hn::Mul(lanes.load(x + i), inverse), lanes.load(scale + i)), y + i);
    });
  }
}

void normalize_layer(float* y, const float* x, Rows group, const Norm& norm) {
  const Moments moments = moments_of(group, x, y, norm);
  for (std::int64_t r = 0; r < group.count; ++r, x += group.width, y += group.width) {
    const Moments::Normalizer normal = moments[r];
    for_each_vector(group.width,
                    [=, scale = norm.scale, bias = norm.bias](std::int64_t i, auto lanes) HWY_ATTR {
                      lanes.store(hn::MulAdd(normal(lanes.load(x + i)), lanes.load(scale + i),
                                             lanes.load(bias + i)),
                                  y + i);
                    });
  }
}

void normalize(float* y, const float* x, Rows rows, const Norm& norm) {
  for_each_group(rows, [&](std::int64_t first, Rows group) HWY_ATTR {
    const std::int64_t start = first * rows.width;
    (norm.bias != nullptr ? normalize_layer : normalize_rms)(y + start, x + start, group, norm);
  });
}

/// With g = dy scale and n the normalised x, dx = (g - mean(g) - n mean(g n)) / deviation.
void normalize_grad(const NormGradients& gradients, const float* x, Rows rows, const Norm& norm) {
  const float* const dy = gradients.dy;
  const float* const residual = gradients.residual;
  float* const dx = gradients.dx;
  float* const sums = gradients.sums;
  const float* const scale = norm.scale;
  const std::int64_t width = rows.width;
  std::fill_n(sums, 2 * width, 0.0F);
  for_each_group(rows, [=](std::int64_t first, Rows group) HWY_ATTR {
    const Moments moments = moments_of(group, x + first * width, dx + first * width, norm);
    Unfolded<Sum> plain;
    Unfolded<Sum> along;
    for (std::int64_t r = 0; r < group.count; ++r) {
      const std::int64_t start = (first + r) * width;
      const Moments::Normalizer normal = moments[r];
      Vec sum = hn::Zero(kFloats);
      Vec products = hn::Zero(kFloats);
      for_each_vector(width, [&](std::int64_t i, auto lanes) HWY_ATTR {
        fetch_next(dy + start + i, group);
        const Vec slope = lanes.load(dy + start + i);
        const Vec n = lanes.or_else(normal(lanes.load(x + start + i)), hn::Zero(kFloats));
        const Vec g = hn::Mul(slope, lanes.load(scale + i));
        sum = hn::Add(sum, g);
        products = hn::MulAdd(g, n, products);
        lanes.store(hn::MulAdd(slope, n, lanes.load(sums + i)), sums + i);
        lanes.store(hn::Add(slope, lanes.load(sums + width + i)), sums + width + i);
      });
      plain[r] = sum;
      along[r] = products;
    }
    const PerRow means(mean_of(plain.folded(), group));
    const PerRow tilts(mean_of(along.folded(), group));
    for (std::int64_t r = 0; r < group.count; ++r) {
      const std::int64_t start = (first + r) * width;
      const Moments::Normalizer normal = moments[r];
      const Vec mean = splat(means[r]);
      const Vec tilt = splat(tilts[r]);
      for_each_vector(width, [=](std::int64_t i, auto lanes) HWY_ATTR {
        const Vec g = hn::MulSub(lanes.load(dy + start + i), lanes.load(scale + i), mean);
        Vec own =
            hn::Mul(hn::NegMulAdd(normal(lanes.load(x + start + i)), tilt, g), normal.inverse);
        if (residual != nullptr) {
          fetch_next(residual + start + i, group);
          own = hn::Add(own, lanes.load(residual + start + i));
        }
        lanes.store(own, dx + start + i);
      });
    }
  });
}

void add_rows(float* y, const float* x, Rows rows, std::int64_t stride) {
  for_each_vector(rows.width, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vec sum = lanes.load(x + i);
    for (std::int64_t r = 1; r < rows.count; ++r)
      sum = hn::Add(sum, lanes.load(x + r * stride + i));
    lanes.store(sum, y + i);
  });
}

}  // namespace

const RowKernels& row_table() {
  static constexpr RowKernels kTable{softmax,   log_sums,       log_softmax,
                                     normalize, normalize_grad, add_rows};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(row_table);
const RowKernels& row_kernels() { return HWY_DYNAMIC_DISPATCH(row_table)(); }

}  // namespace spool::cpu::simd
#endif
