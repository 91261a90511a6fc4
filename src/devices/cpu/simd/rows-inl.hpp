// What the kernels share that sum along rows. A sum across a vector's lanes is slow, so they take
// rows in groups, and fold the lanes of a whole group at once. Included once for each target.
#if defined(SPOOL_ROWS_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_ROWS_INL_HPP_
#undef SPOOL_ROWS_INL_HPP_
#else
#define SPOOL_ROWS_INL_HPP_
#endif

#include "devices/cpu/simd/math-inl.hpp"
#include "devices/cpu/simd/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

struct Sum {
  static HWY_INLINE Vec none() { return hn::Zero(kFloats); }
  static HWY_INLINE Vec of(Vec a, Vec b) { return hn::Add(a, b); }
};

/// The greatest, but never -inf, so that a row of nothing else has weights that add up to zero. It
/// may pass over a NaN, which the weights then meet.
struct Peak {
  static HWY_INLINE Vec none() { return splat(std::numeric_limits<float>::lowest()); }
  static HWY_INLINE Vec of(Vec a, Vec b) { return hn::Max(a, b); }
};

/// The even lanes of `first` and then those of `second`; and likewise the odd ones.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE Vec evens(Vec first, Vec /*second*/) { return first; }
HWY_INLINE Vec odds(Vec /*first*/, Vec second) { return second; }
#else
HWY_INLINE Vec evens(Vec first, Vec second) { return hn::ConcatEven(kFloats, second, first); }
HWY_INLINE Vec odds(Vec first, Vec second) { return hn::ConcatOdd(kFloats, second, first); }
#endif

/// A number for each row of a group.
class PerRow {
 public:
  HWY_INLINE explicit PerRow(Vec all) { hn::Store(all, kFloats, numbers_); }

  HWY_INLINE Vec all() const { return hn::Load(kFloats, numbers_); }
  HWY_INLINE float operator[](std::int64_t row) const { return numbers_[row]; }

 private:
  HWY_ALIGN float numbers_[kLanes];
};

/// A vector for each row of a group, whose lanes are yet to be folded.
template <class Fold>
class Unfolded {
 public:
  HWY_INLINE Unfolded() { std::fill_n(rows_, kLanes, Fold::none()); }

  HWY_INLINE Vec& operator[](std::int64_t row) { return rows_[row]; }
  /// Has a lane for each row. Every row is folded in the same order.
  HWY_INLINE Vec folded() const { return fold<kLanes>(rows_); }

 private:
  template <std::int64_t kCount>
  static HWY_INLINE Vec fold(const Vec* rows) {
    if constexpr (kCount == 1) {
      return *rows;
    } else {
      const Vec first = fold<kCount / 2>(rows);
      const Vec second = fold<kCount / 2>(rows + kCount / 2);
      return Fold::of(evens(first, second), odds(first, second));
    }
  }

  Vec rows_[kLanes];
};

/// Calls `body(first, group)` for groups of rows that are few enough to stay in the nearest cache.
template <class Body>
HWY_INLINE void for_each_group(Rows rows, Body body) {
  constexpr std::int64_t kGroupFloats = 2048;
  const std::int64_t most = std::clamp<std::int64_t>(kGroupFloats / rows.width, 1, kLanes);
  for (std::int64_t first = 0; first < rows.count; first += most)
    body(first, Rows{std::min(most, rows.count - first), rows.width});
}

/// Folds `term(i, lanes)` along a row, lane by lane.
template <class Fold, class Term>
HWY_INLINE HWY_FLATTEN Vec fold_along(std::int64_t width, Term term) {
  Vec folded = Fold::none();
  std::int64_t done = 0;
  for (; done + 4 * kLanes <= width; done += 4 * kLanes) {
    const auto pair = [&](std::int64_t i) HWY_ATTR {
      const Vec first = term(i, Whole());
      return Fold::of(first, term(i + kLanes, Whole()));
    };
    const Vec first = pair(done);
    folded = Fold::of(folded, Fold::of(first, pair(done + 2 * kLanes)));
  }
  for_each_vector(width - done, [&](std::int64_t i, auto lanes) HWY_ATTR {
    folded = Fold::of(folded, lanes.or_else(term(done + i, lanes), Fold::none()));
  });
  return folded;
}

/// exp(score - peak), for a score that is at most the peak, and exactly 0 from 88 below it. It is
/// a minimax fit of 2^x, with less care for the exponent than `exp`, as the difference is rounded.
HWY_INLINE Vec weight_of(Vec score, Vec peak) {
  const Vec log2e = splat(std::numbers::log2e_v<float>);
  const Vec x = at_least(hn::Sub(score, peak), splat(-88));
  const Vec rounded = hn::MulAdd(x, log2e, splat(kRounder));
  const Vec rest = hn::MulSub(x, log2e, hn::Sub(rounded, splat(kRounder)));
  return hn::Mul(polynomial(rest, {1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                                   0.00132647273F}),
                 power_in(rounded));
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
