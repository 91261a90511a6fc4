// Both kernels pack one head's keys and values, and then take a block of queries at a time through
// all their products, with whole rows of scores. So the gradient needs nothing that the forward
// pass would have had to keep, and computes each score once.
#include "devices/cpu/simd/attention.hpp"

#include "core/cancel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/attention_weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using tiles::multiply;
using tiles::padded;
using tiles::Panels;

/// Aligned arrays of these lengths.
template <class... Lengths>
auto carve(ThreadScratch& scratch, Lengths... lengths) {
  float* next = scratch.get((round_up(lengths, tiles::kLineFloats) + ...));
  return std::array{std::exchange(next, next + round_up(lengths, tiles::kLineFloats))...};
}

template <class Visit>
void for_each_block(const Attention& a, Visit visit) {
  constexpr std::int64_t kUnit = 8;
  for (std::int64_t head = a.rows.begin / a.queries; head * a.queries < a.rows.end; ++head) {
    const Range own{std::max<std::int64_t>(a.rows.begin - head * a.queries, 0),
                    std::min(a.rows.end - head * a.queries, a.queries)};
    const std::int64_t blocks = ceil_div(own.size(), Queries::most_for(a.keys));
    for (std::int64_t block = 0; block < blocks; ++block) {
      poll_cancel();
      const Range part = own.part(block, blocks, kUnit);
      visit(Queries{head, part.begin, part.size()});
    }
  }
}

tiles::Lookahead looking_ahead(const Attention& a) {
  tiles::Lookahead ahead;
  const auto add = [&](const auto& operand, std::int64_t rows, std::int64_t columns) {
    ahead.add({operand.data, operand.row, 1}, rows, columns);
  };
  add(a.next.k, a.keys, a.features);
  add(a.next.v, a.keys, a.outputs);
  add(a.next.q, a.queries, a.features);
  add(a.next.dy, a.queries, a.outputs);
  add(a.next.y, a.queries, a.next.dy.data == nullptr ? a.outputs : a.features);
  add(a.next.dk, a.keys, a.features);
  add(a.next.dv, a.keys, a.outputs);
  return ahead;
}

void attend(const Attention& a, ThreadScratch& scratch) {
  const std::int64_t outputs = padded(a.outputs);
  const auto memory =
      carve(scratch, AttentionWeights::floats_for(a), a.keys * outputs, Queries::kMost * outputs);
  tiles::Lookahead ahead = looking_ahead(a);
  AttentionWeights weights(a, memory[0], ahead);
  const Panels values = tiles::pack(memory[1], a.own.v.from(0, 0), a.keys, a.outputs);
  const Strided<float> sums{memory[2], outputs, 1};
  for_each_block(a, [&](const Queries& queries) HWY_ATTR {
    weights.weigh(queries);
    const Range seen = weights.seen();
    multiply({{weights.row(0), weights.stride(), 1},
              values.from_row(seen.begin),
              sums,
              queries.count,
              {0, outputs},
              seen.size()},
             ahead);
    tiles::unpack(queries.of(a.own.y), sums.data, queries.count, a.outputs,
                  [&](std::int64_t query) { return weights.share(query); });
  });
}

/// Multiplies each row of weights by its share, and turns the gradient of the weights, which is
/// laid out like them, into that of the products of queries and keys.
HWY_NOINLINE void pass_softmax(const AttentionWeights& weights, float* gradient,
                               std::int64_t queries, float scale) {
  const std::int64_t width = padded(weights.seen().size());
  for_each_group({queries, 2 * width}, [&](std::int64_t first, Rows group) HWY_ATTR {
    Unfolded<Sum> sums;
    for (std::int64_t r = 0; r < group.count; ++r) {
      const float* const own = weights.row(first + r);
      const float* const slopes = gradient + (first + r) * weights.stride();
      sums[r] = fold_along<Sum>(width, [=](std::int64_t i, auto) HWY_ATTR {
        return hn::Mul(Whole::load(own + i), Whole::load(slopes + i));
      });
    }
    const PerRow totals(sums.folded());
    for (std::int64_t r = 0; r < group.count; ++r) {
      float* const own = weights.row(first + r);
      float* const slopes = gradient + (first + r) * weights.stride();
      const Vec share = splat(weights.share(first + r));
      const Vec mean = hn::Mul(splat(totals[r]), share);
      for (std::int64_t i = 0; i < width; i += kLanes) {
        const Vec weight = hn::Mul(Whole::load(own + i), share);
        const Vec excess = hn::Mul(hn::Sub(Whole::load(slopes + i), mean), splat(scale));
        Whole::store(weight, own + i);
        Whole::store(hn::Mul(weight, excess), slopes + i);
      }
    }
  });
}

void attend_grad(const Attention& a, ThreadScratch& scratch) {
  const std::int64_t features = padded(a.features);
  const std::int64_t outputs = padded(a.outputs);
  const std::int64_t stride = AttentionWeights::stride_for(a.keys);
  const std::int64_t most = Queries::most_for(a.keys);
  const auto [for_weights, for_keys, for_values, gradient, for_q, for_dy, dq, dk, dv] =
      carve(scratch, AttentionWeights::floats_for(a), a.keys * features,
            round_up(a.keys, tiles::kColumns) * outputs, most * stride, most * features,
            most * outputs, most * features, a.keys * features, a.keys * outputs);
  tiles::Lookahead ahead = looking_ahead(a);
  AttentionWeights weights(a, for_weights, ahead);
  const Panels keys = tiles::pack(for_keys, a.own.k.from(0, 0), a.keys, a.features);
  const Panels values = tiles::pack_transposed(for_values, a.own.v.from(0, 0), a.keys, a.outputs);
  std::fill_n(dk, a.keys * features, 0.0F);
  std::fill_n(dv, a.keys * outputs, 0.0F);
  const auto unscaled = [](std::int64_t) { return 1.0F; };

  for_each_block(a, [&](const Queries& queries) HWY_ATTR {
    const std::int64_t count = queries.count;
    const Panels q = tiles::pack(for_q, queries.of(a.own.q), count, a.features);
    const Panels dy = tiles::pack(for_dy, queries.of(a.own.dy), count, a.outputs);
    weights.weigh(queries);
    const Range seen = weights.seen();
    multiply({{dy.data, outputs, 1}, values, {gradient, stride, 1}, count, seen, a.outputs}, ahead);
    float* const slopes = gradient + seen.begin;
    pass_softmax(weights, slopes, count, a.scale);

    const auto add_for_keys = [&](float* sums, const float* by_query, const Panels& rows) HWY_ATTR {
      const Strided<float> c{sums + seen.begin * rows.row, rows.row, 1};
      multiply({{by_query, 1, stride}, rows, c, seen.size(), {0, rows.row}, count, true}, ahead);
    };
    add_for_keys(dv, weights.row(0), dy);
    add_for_keys(dk, slopes, q);
    multiply({{slopes, stride, 1},
              keys.from_row(seen.begin),
              {dq, features, 1},
              count,
              {0, features},
              seen.size()},
             ahead);
    tiles::unpack(queries.of(a.own.y), dq, count, a.features, unscaled);
  });
  tiles::unpack(a.own.dk.from(0, 0), dk, a.keys, a.features, unscaled);
  tiles::unpack(a.own.dv.from(0, 0), dv, a.keys, a.outputs, unscaled);
}

}  // namespace

const AttentionKernels& attention_table() {
  static constexpr AttentionKernels kTable{attend, attend_grad};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(attention_table);
const AttentionKernels& attention_kernels() { return HWY_DYNAMIC_DISPATCH(attention_table)(); }

}  // namespace spool::cpu::simd
#endif
