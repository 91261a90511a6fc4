// One query's attention to a few keys.
#include "devices/cpu/simd/few_queries.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/few_queries.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// Fetches every `step`-th row of a matrix into the second cache, a little at a time.
struct Fetcher {
  const float* matrix;
  std::int64_t stride;
  std::int64_t columns;
  std::int64_t rows;
  std::int64_t step;
  std::int64_t next;

  HWY_INLINE void up_to(std::int64_t row) {
    constexpr std::int64_t kLine = 16;
    for (; next < std::min(row, rows); next += step) {
      for (std::int64_t i = 0; i < columns; i += kLine)
        __builtin_prefetch(matrix + next * stride + i, 0, 2);
    }
  }
};

/// Lane i is the sum of the lanes of vector i. That takes far fewer shuffles than a sum of each.
HWY_INLINE Vec sums_of_lanes(Vec (&x)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::int64_t left = kLanes / 2; left > 0; left /= 2) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < left; ++i) {
      x[i] = hn::Add(hn::ConcatEven(kFloats, x[2 * i + 1], x[2 * i]),
                     hn::ConcatOdd(kFloats, x[2 * i + 1], x[2 * i]));
    }
  }
#endif
  return x[0];
}

/// The query's products with a vector's worth of keys. The `last` stands in for those after it.
HWY_INLINE Vec products(const float* query, const float* keys, const KeyLayout& layout,
                        std::int64_t last) {
  Vec sums[kLanes];
  std::fill_n(sums, kLanes, hn::Zero(kFloats));
  for_each_vector(layout.depth, [&](std::int64_t i, auto lanes) HWY_ATTR {
    const Vec own = lanes.load(query + i);
    const float* key = keys + i;
#pragma GCC unroll 16
    for (std::int64_t n = 0; n < kLanes; ++n) {
      sums[n] = hn::MulAdd(own, lanes.load(key), sums[n]);
      if (n < last) key += layout.key_stride;
    }
  });
  return sums_of_lanes(sums);
}

template <std::int64_t kVectors, class Lanes>
HWY_INLINE void blend(float* result, const float* weights, const float* values, std::int64_t stride,
                      std::int64_t count, Lanes lanes, Fetcher& fetcher) {
  Vec sums[kVectors];
  std::fill_n(sums, kVectors, hn::Zero(kFloats));
  for (std::int64_t key = 0; key < count; ++key, values += stride) {
    fetcher.up_to(key + 1);
    for (std::int64_t n = 0; n < kVectors; ++n)
      sums[n] = hn::MulAdd(splat(weights[key]), lanes.load(values + n * kLanes), sums[n]);
  }
  for (std::int64_t n = 0; n < kVectors; ++n) lanes.store(sums[n], result + n * kLanes);
}

void attend(float* sums, const float* query, const float* bias, const KeyPart& part,
            const KeyLayout& layout, const KeyPart& next, std::int64_t reader) {
  // The biases, then the scores, and then the weights. Lanes past the last key are masked.
  HWY_ALIGN float row[kKeysInAPart];
  std::fill_n(row, kKeysInAPart, -kInfinity);
  if (bias != nullptr && layout.bias_stride == 1) {
    std::copy_n(bias, part.count, row);
  } else {
    for (std::int64_t key = 0; key < part.count; ++key)
      row[key] = bias != nullptr ? bias[key * layout.bias_stride] : 0;
  }

  Fetcher keys{next.keys, layout.key_stride, layout.depth, next.count, layout.readers, reader};
  Vec largest = splat(-kInfinity);
  for (std::int64_t key = 0; key < part.count; key += kLanes) {
    keys.up_to(key + kLanes);
    const float* first = part.keys + key * layout.key_stride;
    const Vec product = key + kLanes <= part.count
                            ? products(query, first, layout, kLanes - 1)
                            : products(query, first, layout, part.count - key - 1);
    const Vec score = hn::Add(hn::Mul(product, splat(layout.scale)), hn::Load(kFloats, row + key));
    hn::Store(score, kFloats, row + key);
    largest = hn::Max(largest, score);
  }

  const float peak = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
  const Vec base = splat(peak == -kInfinity ? 0 : peak);
  Vec totals = hn::Zero(kFloats);
  for (std::int64_t key = 0; key < part.count; key += kLanes) {
    const Vec weight = exp_of_negative(hn::Sub(hn::Load(kFloats, row + key), base));
    hn::Store(weight, kFloats, row + key);
    totals = hn::Add(totals, weight);
  }
  const float total = sum_of_lanes(totals);
  if (layout.zeroes_nan && std::isnan(total)) std::fill_n(row, kKeysInAPart, 0.0F);
  sums[layout.width] = peak;
  sums[layout.width + 1] = total;

  constexpr std::int64_t kVectors = 4;
  Fetcher values{next.values, layout.value_stride, layout.width,
                 next.count,  layout.readers,      reader};
  std::int64_t done = 0;
  for (; done + kVectors * kLanes <= layout.width; done += kVectors * kLanes) {
    blend<kVectors>(sums + done, row, part.values + done, layout.value_stride, part.count, Whole(),
                    values);
  }
  for_each_vector(layout.width - done, [&](std::int64_t i, auto lanes) HWY_ATTR {
    blend<1>(sums + done + i, row, part.values + done + i, layout.value_stride, part.count, lanes,
             values);
  });
}

}  // namespace

const FewQueryKernels& few_query_table() {
  static constexpr FewQueryKernels kTable{attend};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(few_query_table);
const FewQueryKernels& few_query_kernels() { return HWY_DYNAMIC_DISPATCH(few_query_table)(); }

}  // namespace spool::cpu::simd
#endif
