// The kernel of attention that reads keys and values where they lie.
#pragma once

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// The most keys of a part, which then stays in the first cache for all the queries that read it.
inline constexpr std::int64_t kKeysInAPart = 64;

/// Successive keys of one head, and their values. The features of each are contiguous.
struct KeyPart {
  const float* keys = nullptr;
  const float* values = nullptr;
  std::int64_t count = 0;
};

/// What all the parts of a launch have in common.
struct KeyLayout {
  std::int64_t key_stride;
  std::int64_t value_stride;
  std::int64_t bias_stride;
  std::int64_t depth;    ///< Of a query or a key.
  std::int64_t width;    ///< Of a value.
  std::int64_t readers;  ///< The queries that read each part.
  float scale;
  bool zeroes_nan;
};

struct FewQueryKernels {
  /// Writes `width` sums of the values, each weighted by exp(score - peak); then the peak, which is
  /// the greatest score; then the total of the weights. The bias may be null. Meanwhile it fetches
  /// this reader's share of the `next` part.
  void (*attend)(float* sums, const float* query, const float* bias, const KeyPart& part,
                 const KeyLayout& layout, const KeyPart& next, std::int64_t reader);
};

/// For the best target, as those of `Kernels` are.
const FewQueryKernels& few_query_kernels();

}  // namespace spool::cpu::simd
