// The kernels of attention and of its gradient.
#pragma once

#include "devices/cpu/range.hpp"
#include "devices/cpu/simd/kernels.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu::simd {

/// A matrix for each of some heads.
template <class T>
struct Heads {
  T* data = nullptr;
  std::int64_t head = 0;
  std::int64_t row = 0;
  std::int64_t column = 1;

  Strided<T> from(std::int64_t which, std::int64_t first_row) const {
    return {data + which * head + first_row * row, row, column};
  }
};

/// One head of keys and values, and the heads of queries that it serves. Only the bias may have
/// columns that are not next to one another.
struct AttentionOperands {
  Heads<const float> q, k, v;
  Heads<const float> bias;  ///< May be null.
  Heads<float> y;           ///< The result, or the gradient of q.
  Heads<const float> dy;    ///< This and the rest are null, but for the gradient.
  Heads<float> dk, dv;
};

struct Attention {
  std::int64_t queries;  ///< Of one head.
  std::int64_t keys;
  std::int64_t features;
  std::int64_t outputs;
  float scale;
  bool is_causal;
  bool zeroes_masked;
  bool zeroes_nan;

  AttentionOperands own{};
  AttentionOperands next{};  ///< To bring into the cache meanwhile. May be all null.
  Range rows{};              ///< The queries to take, counted through one head after another.
};

/// Their scratch memory is linear in the number of keys.
struct AttentionKernels {
  /// No query's result depends on which others it is taken with.
  void (*attend)(const Attention& attention, ThreadScratch& scratch);
  /// The gradients of k and v are the sums over these queries alone.
  void (*attend_grad)(const Attention& attention, ThreadScratch& scratch);
};

}  // namespace spool::cpu::simd
