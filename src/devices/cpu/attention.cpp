// A task packs one head's keys and values, and takes its queries a few at a time through scores,
// softmax and the second product. So memory is linear in the length. With very few queries, as in
// decoding, it reads keys and values in place instead.
#include <cmath>

#include "devices/cpu/product.hpp"
#include "devices/cpu/simd/copies.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/simd/rows.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

constexpr std::int64_t kQueries = 24;
constexpr std::int64_t kFewQueries = 5;

class Attention {
 public:
  explicit Attention(Planning& p)
      : engine_(p.engine),
        scale_(static_cast<float>(p.attributes().real("scale"))),
        zeroes_masked_(p.attributes().flag("zero_masked_rows")),
        zeroes_nan_(p.attributes().flag("zero_nan_rows")),
        q_(p.view(0)),
        k_(p.view(1)),
        v_(p.view(2)),
        result_(View::dense(p.result().shape)) {
    if (p.input_count() == 4) {
      bias_ = p.view(3).broadcast_to({q_.sizes[0], q_.sizes[2], q_.sizes[1], keys()});
    }
    is_few_ = q_.sizes[1] <= kFewQueries && q_.strides[3] == 1 && k_.strides[3] == 1 &&
              v_.strides[3] == 1;
    const std::int64_t heads = q_.sizes[0] * q_.sizes[2];
    const double cost = static_cast<double>(q_.count()) * static_cast<double>(keys());
    const std::int64_t tasks = engine_.pool.tasks_for(cost);
    pieces_ = std::min(ceil_div(tasks, heads), ceil_div(q_.sizes[1], kQueries));
    tasks_ = std::min(tasks, heads * pieces_);
  }

  void operator()(const Buffers& buffers) const {
    const std::int64_t heads = q_.sizes[2];
    engine_.pool.run(tasks_, [&](std::int64_t task) {
      const Range pieces = Range{0, q_.sizes[0] * heads * pieces_}.part(task, tasks_);
      for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        if (is_few_) {
          attend_in_place(buffers, piece / heads, piece % heads);
          continue;
        }
        attend(buffers, piece / pieces_ / heads, piece / pieces_ % heads,
               Range{0, q_.sizes[1]}.part(piece % pieces_, pieces_, kQueries));
      }
    });
  }

 private:
  std::int64_t keys() const { return k_.sizes[1]; }

  /// Where the keys or values for one of q's heads start.
  Shape shared_start(std::int64_t batch, std::int64_t head) const {
    return {batch, 0, head / (q_.sizes[2] / k_.sizes[2]), 0};
  }

  void attend_in_place(const Buffers& buffers, std::int64_t batch, std::int64_t head) const {
    thread_local ThreadScratch scratch;
    float* const scores = scratch.get(2 * keys());
    const Shape shared = shared_start(batch, head);
    for (Shape query{batch, 0, head, 0}; query[1] < q_.sizes[1]; ++query[1]) {
      engine_.simd.products.dot_rows(scores, buffers.input(0) + q_.at(query),
                                     buffers.input(1) + k_.at(shared), k_.strides[1], keys(),
                                     q_.sizes[3]);
      weigh(buffers, {batch, head, query[1], 0}, scores, scores + keys());
      engine_.simd.products.blend_rows(buffers.result(0) + result_.at(query), scores,
                                       buffers.input(2) + v_.at(shared), v_.strides[1], keys(),
                                       v_.sizes[3]);
    }
  }

  void attend(const Buffers& buffers, std::int64_t batch, std::int64_t head, Range queries) const {
    const std::int64_t features = q_.sizes[3];
    const std::int64_t outputs = v_.sizes[3];
    const std::int64_t width = round_up(keys(), kPanel);
    thread_local ThreadScratch scratch;
    float* const scores =
        scratch.get((kQueries + 1 + features + round_up(outputs, kPanel)) * width);
    float* const bias_row = scores + kQueries * width;
    float* const key_panels = bias_row + width;
    float* const value_panels = key_panels + features * width;
    const Shape start{batch, 0, head, 0};
    const Shape shared = shared_start(batch, head);
    pack_panels(engine_, key_panels,
                {buffers.input(1) + k_.at(shared), k_.strides[3], k_.strides[1]}, features, keys());
    pack_panels(engine_, value_panels,
                {buffers.input(2) + v_.at(shared), v_.strides[1], v_.strides[3]}, keys(), outputs);

    std::array<std::int64_t, kQueries> query_rows{};
    std::array<std::int64_t, kQueries> score_rows{};
    for (std::size_t i = 0; i < kQueries; ++i) {
      query_rows[i] = static_cast<std::int64_t>(i) * q_.strides[1];
      score_rows[i] = static_cast<std::int64_t>(i) * width;
    }
    for (std::int64_t first = queries.begin; first < queries.end; first += kQueries) {
      const auto count = static_cast<std::size_t>(std::min(kQueries, queries.end - first));
      engine_.simd.products.multiply({buffers.input(0) + q_.at(with(start, 1, first)),
                                      {query_rows.data(), count},
                                      simd::kOneSegment,
                                      features,
                                      q_.strides[3],
                                      key_panels,
                                      features * kPanel,
                                      width,
                                      scores,
                                      width});
      for (std::size_t i = 0; i < count; ++i) {
        weigh(buffers, {batch, head, first + static_cast<std::int64_t>(i), 0},
              scores + score_rows[i], bias_row);
      }
      engine_.simd.products.multiply({scores,
                                      {score_rows.data(), count},
                                      simd::kOneSegment,
                                      keys(),
                                      1,
                                      value_panels,
                                      keys() * kPanel,
                                      outputs,
                                      buffers.result(0) + result_.at(with(start, 1, first)),
                                      result_.strides[1]});
    }
  }

  /// Turns one query's products into its weights.
  void weigh(const Buffers& buffers, const Shape& query, float* scores, float* spare_row) const {
    const float* bias = bias_ ? bias_of(buffers, query, spare_row) : nullptr;
    const bool is_masked = engine_.simd.rows.softmax(scores, scores, keys(), scale_, bias);
    if ((zeroes_masked_ && is_masked) || (zeroes_nan_ && std::isnan(scores[0]))) {
      std::fill_n(scores, keys(), 0.0F);
    }
  }

  /// One query's bias: where it lies, or gathered into `row`.
  const float* bias_of(const Buffers& buffers, const Shape& query, float* row) const {
    const float* bias = buffers.input(3) + bias_->at(query);
    if (bias_->strides[3] == 1) return bias;
    engine_.simd.copies.copy({row, 0, 1}, {bias, 0, bias_->strides[3]}, 1, keys(), sizeof(float));
    return row;
  }

  const Engine& engine_;
  float scale_;
  bool zeroes_masked_;
  bool zeroes_nan_;
  View q_;
  View k_;
  View v_;
  View result_;
  std::optional<View> bias_;
  bool is_few_ = false;
  std::int64_t pieces_ = 1;  ///< Of each head's queries.
  std::int64_t tasks_ = 1;
};

}  // namespace

Body plan_attention(Planning& p) { return Attention(p); }

}  // namespace spool::cpu
