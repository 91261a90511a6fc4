// The softmax within attention, for a block of queries at a time. Included once for each target.
#if defined(SPOOL_ATTENTION_WEIGHTS_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_ATTENTION_WEIGHTS_INL_HPP_
#undef SPOOL_ATTENTION_WEIGHTS_INL_HPP_
#else
#define SPOOL_ATTENTION_WEIGHTS_INL_HPP_
#endif

#include <cmath>
#include <optional>

#include "devices/cpu/simd/attention.hpp"
#include "devices/cpu/simd/attention_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

/// Some successive queries of one head.
struct Queries {
  static constexpr std::int64_t kMost = 96;

  /// More of them share each reading of the keys; fewer have more keys that none of them sees.
  static std::int64_t most_for(std::int64_t keys) {
    return std::clamp<std::int64_t>(round_up<std::int64_t>(keys / 8, 24), 24, kMost);
  }

  template <class T>
  Strided<T> of(const Heads<T>& operand) const {
    return operand.from(head, first);
  }

  std::int64_t head;
  std::int64_t first;
  std::int64_t count;
};

/// The weights of a block's query are its row, times its share, for the keys that are `seen`. They
/// are zero for the others.
class AttentionWeights {
 public:
  /// An odd number of cache lines, so that a column lies in all of the cache's sets.
  static std::int64_t stride_for(std::int64_t keys) {
    return (ceil_div(keys, tiles::kLineFloats) | 1) * tiles::kLineFloats;
  }
  static std::int64_t floats_for(const Attention& a) {
    const std::int64_t block = Queries::most_for(a.keys) * stride_for(a.keys);
    return key_floats(a) + block + (a.own.bias.data == nullptr ? a.keys + a.queries : block);
  }

  AttentionWeights(const Attention& attention, float* memory, tiles::Lookahead& ahead)
      : a_(attention),
        ahead_(ahead),
        keys_(tiles::pack_transposed(memory, a_.own.k.from(0, 0), a_.keys, a_.features)),
        stride_(stride_for(a_.keys)),
        rows_(memory + key_floats(a_)),
        own_bias_(rows_ + Queries::most_for(a_.keys) * stride_) {
    if (a_.own.bias.data == nullptr)
      std::fill_n(std::fill_n(own_bias_, a_.keys, 0.0F), a_.queries, -kInfinity);
  }

  /// Leaves out the keys at either end that the bias hides from all of these queries, but only
  /// where that provably changes no result, not even a NaN.
  void weigh(const Queries& queries) {
    const Strided<const float> bias = bias_of(queries);
    const float highest = leave_out_hidden(bias, queries.count);
    // A hidden score is then below 3/4 of the highest hidden bias, and has no weight at all in a
    // row whose peak is above half of it.
    if (seen_.size() < a_.keys && 4 * bound_on_scores(queries) < -highest &&
        weigh_seen(queries, bias, highest / 2)) {
      return;
    }
    seen_ = {0, a_.keys};
    weigh_seen(queries, bias, -kInfinity);
  }

  /// It starts with a vector, and the rest of its last one has zeros.
  Range seen() const { return seen_; }
  std::int64_t stride() const { return stride_; }
  /// From the first key that is seen.
  float* row(std::int64_t query) const { return rows_ + query * stride_ + seen_.begin; }
  float share(std::int64_t query) const { return shares_[static_cast<std::size_t>(query)]; }

 private:
  /// The mildest of the numbers with which models mask.
  static constexpr float kHiding = -1e4F;

  static std::int64_t key_floats(const Attention& a) {
    return round_up(a.keys, tiles::kColumns) * tiles::padded(a.features);
  }

  static float squares_of(Strided<const float> matrix, std::int64_t rows, std::int64_t columns) {
    Vec total = hn::Zero(kFloats);
    for (std::int64_t row = 0; row < rows; ++row) {
      total = hn::Add(total, fold_along<Sum>(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
                        const Vec x = lanes.load(matrix.data + row * matrix.row + i);
                        return hn::Mul(x, x);
                      }));
    }
    return sum_of_lanes(total) + 1;  // For squares that were too small to count.
  }

  /// With the causal mask in it, and its keys next to one another. Without a bias, each row is a
  /// window on one run of zeros and then -inf.
  Strided<const float> bias_of(const Queries& queries) {
    const std::int64_t later = a_.queries - 1 - queries.first;  // Than the first of these.
    if (a_.own.bias.data == nullptr)
      return {own_bias_ + (a_.is_causal ? later : 0), a_.is_causal ? -1 : 0, 1};
    const Strided<const float> bias = queries.of(a_.own.bias);
    if (bias.column == 1 && !a_.is_causal) return bias;
    for (std::int64_t row = 0; row < queries.count; ++row) {
      float* const to = own_bias_ + row * stride_;
      const std::int64_t shown =
          a_.is_causal ? std::max<std::int64_t>(a_.keys - (later - row), 0) : a_.keys;
      for (std::int64_t key = 0; key < shown; ++key)
        to[key] = bias.data[row * bias.row + key * bias.column];
      std::fill(to + shown, to + a_.keys, -kInfinity);
    }
    return {own_bias_, stride_, 1};
  }

  /// Sets `seen_`, and returns the highest bias outside it.
  float leave_out_hidden(Strided<const float> bias, std::int64_t queries) {
    Vec highest = splat(-kInfinity);
    const auto is_hidden = [&](std::int64_t first) HWY_ATTR {
      bool hides = true;
      for_each_vector(std::min(kLanes, a_.keys - first), [&](std::int64_t, auto lanes) HWY_ATTR {
        Vec own = highest;
        for (std::int64_t row = bias.row == 0 ? 1 : queries; hides && row-- > 0;) {
          const Vec x = lanes.or_else(lanes.load(bias.data + row * bias.row + first), highest);
          hides = hn::AllTrue(kFloats, hn::Le(x, splat(kHiding)));
          own = hn::Max(own, x);
        }
        if (hides) highest = own;
      });
      return hides;
    };
    seen_ = {0, tiles::padded(a_.keys)};
    while (seen_.size() > kLanes && is_hidden(seen_.end - kLanes)) seen_.end -= kLanes;
    while (seen_.size() > kLanes && is_hidden(seen_.begin)) seen_.begin += kLanes;
    seen_.end = std::min(seen_.end, a_.keys);
    return hn::GetLane(hn::MaxOfLanes(kFloats, highest));
  }

  /// On their size before the bias. It is not finite unless all is that a zero weight would meet.
  float bound_on_scores(const Queries& queries) {
    if (!key_squares_) {
      key_squares_ = squares_of(a_.own.k.from(0, 0), a_.keys, a_.features);
      value_squares_ = squares_of(a_.own.v.from(0, 0), a_.keys, a_.outputs);
    }
    float others = value_squares_;
    if (a_.own.dy.data != nullptr)
      others *= squares_of(queries.of(a_.own.dy), queries.count, a_.outputs);
    if (!std::isfinite(others)) return kInfinity;
    const float query_squares = squares_of(queries.of(a_.own.q), queries.count, a_.features);
    return std::abs(a_.scale) * std::sqrt(query_squares * *key_squares_);
  }

  /// Returns whether every row has a softmax, and a peak above `floor`.
  HWY_NOINLINE bool weigh_seen(const Queries& queries, Strided<const float> bias, float floor) {
    tiles::multiply(
        {queries.of(a_.own.q), keys_, {rows_, stride_, 1}, queries.count, seen_, a_.features},
        ahead_);
    const std::int64_t width = seen_.size();
    const Vec scale = splat(a_.scale);
    bool are_ordinary = true;
    for_each_group({queries.count, width}, [&](std::int64_t first, Rows group) HWY_ATTR {
      Unfolded<Peak> greatest;
      for (std::int64_t r = 0; r < group.count; ++r) {
        float* const scores = row(first + r);
        const float* const added = bias.data + (first + r) * bias.row + seen_.begin;
        greatest[r] = fold_along<Peak>(width, [=](std::int64_t i, auto lanes) HWY_ATTR {
          const Vec score = hn::MulAdd(Whole::load(scores + i), scale, lanes.load(added + i));
          Whole::store(lanes.or_else(score, splat(-kInfinity)), scores + i);
          return score;
        });
      }
      const PerRow peaks(greatest.folded());
      Unfolded<Sum> sums;
      for (std::int64_t r = 0; r < group.count; ++r) {
        float* const scores = row(first + r);
        const Vec peak = splat(peaks[r]);
        Vec sum = hn::Zero(kFloats);  // In order, so that leaving out zeros changes no bit.
        for (std::int64_t i = 0; i < width; i += kLanes) {
          const Vec weight = weight_of(Whole::load(scores + i), peak);
          Whole::store(weight, scores + i);
          sum = hn::Add(sum, weight);
        }
        sums[r] = sum;
      }
      const PerRow totals(sums.folded());
      for (std::int64_t r = 0; r < group.count; ++r) {
        set_share(first + r, totals[r]);
        are_ordinary &= totals[r] > 0 && peaks[r] > floor;
      }
    });
    return are_ordinary;
  }

  /// The total is zero if the scores are all -inf, and NaN if they have no softmax otherwise.
  HWY_INLINE void set_share(std::int64_t query, float total) {
    const bool is_zeroed = !(total > 0) && (a_.zeroes_nan || (a_.zeroes_masked && total == 0));
    if (is_zeroed) std::fill_n(row(query), tiles::padded(seen_.size()), 0.0F);
    shares_[static_cast<std::size_t>(query)] = is_zeroed ? 0 : 1 / total;
  }

  const Attention& a_;
  tiles::Lookahead& ahead_;
  tiles::Panels keys_;
  std::int64_t stride_;
  float* rows_;
  float* own_bias_;
  std::optional<float> key_squares_;
  float value_squares_ = 0;
  Range seen_;
  std::array<float, Queries::kMost> shares_;
};

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
