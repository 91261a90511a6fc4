// Softmax and layer normalisation.
#include "devices/cpu/simd/rows.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// The sum of `term(i, lanes)` over a row.
template <class Term>
HWY_INLINE float sum_over(std::int64_t count, Term term) {
  Vec total = hn::Zero(kFloats);
  for_each_vector(count, [&](std::int64_t i, auto lanes) HWY_ATTR {
    total = hn::Add(total, lanes.or_else(term(i, lanes), hn::Zero(kFloats)));
  });
  return sum_of_lanes(total);
}

/// It may pass over a NaN, which the exponentials then meet.
template <class Term>
HWY_INLINE Vec largest_over(std::int64_t count, Term term) {
  Vec largest = splat(-kInfinity);
  for_each_vector(count, [&](std::int64_t i, auto lanes) HWY_ATTR {
    largest = hn::Max(largest, lanes.or_else(term(i, lanes), largest));
  });
  return hn::MaxOfLanes(kFloats, largest);
}

bool softmax(float* y, const float* x, std::int64_t count, float scale, const float* bias) {
  const Vec largest = largest_over(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vec score = hn::Mul(lanes.load(x + i), splat(scale));
    if (bias != nullptr) score = hn::Add(score, lanes.load(bias + i));
    lanes.store(score, y + i);
    return score;
  });
  const auto is_masked = [](float score) { return score == -kInfinity; };
  const bool all_masked = is_masked(hn::GetLane(largest)) && std::all_of(y, y + count, is_masked);
  const float total = sum_over(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    const Vec weight = exp_of_negative(hn::Sub(lanes.load(y + i), largest));
    lanes.store(weight, y + i);
    return weight;
  });
  const Vec share = splat(1 / total);
  for_each_vector(count, [=](std::int64_t i, auto lanes)
                             HWY_ATTR { lanes.store(hn::Mul(lanes.load(y + i), share), y + i); });
  return all_masked;
}

RowKernels::LogSum log_sum(const float* x, std::int64_t count) {
  const Vec largest =
      largest_over(count, [=](std::int64_t i, auto lanes) HWY_ATTR { return lanes.load(x + i); });
  const float total = sum_over(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    return exp_of_negative(hn::Sub(lanes.load(x + i), largest));
  });
  return {hn::GetLane(largest), std::log(total)};
}

void log_softmax(float* y, const float* x, std::int64_t count) {
  const RowKernels::LogSum sum = log_sum(x, count);
  for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    lanes.store(hn::Sub(hn::Sub(lanes.load(x + i), splat(sum.largest)), splat(sum.log_total)),
                y + i);
  });
}

void normalize(float* y, const float* x, std::int64_t count, const float* scale, const float* bias,
               float epsilon) {
  // The mean is kept in two parts, so that a large one loses nothing: a rough one, and the mean of
  // what that leaves.
  const auto size = static_cast<float>(count);
  const Vec rough = splat(
      sum_over(count, [=](std::int64_t i, auto lanes) HWY_ATTR { return lanes.load(x + i); }) /
      size);
  Vec squares = hn::Zero(kFloats);
  const float rest = sum_over(count,
                              [&](std::int64_t i, auto lanes) HWY_ATTR {
                                const Vec centred = lanes.or_else(hn::Sub(lanes.load(x + i), rough),
                                                                  hn::Zero(kFloats));
                                squares = hn::MulAdd(centred, centred, squares);
                                return centred;
                              }) /
                     size;
  const float variance = std::max(sum_of_lanes(squares) / size - rest * rest, 0.0F);
  const Vec inverse = splat(1 / std::sqrt(variance + epsilon));
  for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
    const Vec normal = hn::Mul(hn::Sub(hn::Sub(lanes.load(x + i), rough), splat(rest)), inverse);
    lanes.store(hn::MulAdd(normal, lanes.load(scale + i), lanes.load(bias + i)), y + i);
  });
}

}  // namespace

const RowKernels& row_table() {
  static constexpr RowKernels kTable{softmax, log_sum, log_softmax, normalize};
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
