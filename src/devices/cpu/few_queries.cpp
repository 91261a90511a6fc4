// With few queries, attention is bound by reading the keys and values, so each is read once, in
// place. They are cut into parts by their count alone. A task takes a part through all the queries
// and heads that it serves, each with a softmax of its own, and a second pass joins the parts.
#include "devices/cpu/few_queries.hpp"

#include <cmath>

#include "devices/cpu/simd/few_queries.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/softmax.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kFewQueries = 5;
constexpr std::int64_t kFloatsInALine = 16;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

class FewQueries {
 public:
  explicit FewQueries(Planning& p)
      : engine_(p.engine),
        q_(p.view(0)),
        k_(p.view(1)),
        v_(p.view(2)),
        result_(View::dense(p.result().shape)),
        groups_(q_.sizes[0] * k_.sizes[2]),
        heads_each_(q_.sizes[2] / k_.sizes[2]),
        record_(round_up(v_.sizes[3] + 2, kFloatsInALine)),
        zeroes_masked_(p.attributes().flag("zero_masked_rows") ||
                       p.attributes().flag("zero_nan_rows")) {
    if (p.input_count() > 3)
      bias_ = p.view(3).broadcast_to({q_.sizes[0], q_.sizes[2], q_.sizes[1], k_.sizes[1]});
    layout_ = {k_.strides[1],
               v_.strides[1],
               bias_ ? bias_->strides[3] : 0,
               q_.sizes[3],
               v_.sizes[3],
               heads_each_ * q_.sizes[1],
               static_cast<float>(p.attributes().real("scale")),
               p.attributes().flag("zero_nan_rows")};
    const std::int64_t parts = ceil_div(k_.sizes[1], simd::kKeysInAPart);
    p.step.scratch_bytes = byte_size(DType::kF32, {groups_, parts, layout_.readers, record_});
  }

  void operator()(const Buffers& buffers) const {
    const std::int64_t keys = primitives::keys_in_use(buffers.inputs, k_.sizes[1]);
    const std::int64_t parts = ceil_div(keys, simd::kKeysInAPart);
    const Range all{0, groups_ * parts};
    // One task for each thread, so that nearly every part is fetched during the one before it.
    const double cost = static_cast<double>(groups_ * layout_.readers) *
                        static_cast<double>(keys * (layout_.depth + layout_.width));
    const std::int64_t tasks = std::min(all.size(), engine_.pool.tasks_for(cost, 1));
    engine_.pool.run(
        tasks, [&](std::int64_t task) { attend(buffers, all.part(task, tasks), keys, parts); });
    engine_.pool.split(groups_, parts * layout_.readers * record_ / 2, [&](Range groups) {
      for (std::int64_t group = groups.begin; group < groups.end; ++group) {
        for (std::int64_t reader = 0; reader < layout_.readers; ++reader)
          join(buffers, group, reader, parts);
      }
    });
  }

 private:
  /// The place in q of one of the queries that read a group, which is one batch's head of the keys.
  Shape query_at(std::int64_t group, std::int64_t reader) const {
    return {group / k_.sizes[2], reader / heads_each_,
            group % k_.sizes[2] * heads_each_ + reader % heads_each_, 0};
  }

  /// What the kernel leaves for a reader of a part. Those of all groups are numbered together.
  float* record_at(const Buffers& buffers, std::int64_t part, std::int64_t reader) const {
    return static_cast<float*>(buffers.scratch) + (part * layout_.readers + reader) * record_;
  }

  void attend(const Buffers& buffers, Range mine, std::int64_t keys, std::int64_t parts) const {
    const auto keys_of = [&](std::int64_t part) {
      return Range{0, keys}.part(part % parts, parts, kFloatsInALine);
    };
    const auto locate = [&](std::int64_t part) {
      if (part == mine.end) return simd::KeyPart();
      const Range own = keys_of(part);
      const Shape start{part / parts / k_.sizes[2], own.begin, part / parts % k_.sizes[2], 0};
      return simd::KeyPart{buffers.input(1) + k_.at(start), buffers.input(2) + v_.at(start),
                           own.size()};
    };
    simd::KeyPart next = locate(mine.begin);
    for (std::int64_t part = mine.begin; part < mine.end; ++part) {
      const simd::KeyPart current = std::exchange(next, locate(part + 1));
      const std::int64_t first = keys_of(part).begin;
      for (std::int64_t reader = 0; reader < layout_.readers; ++reader) {
        const Shape query = query_at(part / parts, reader);
        const float* bias =
            bias_ ? buffers.input(3) + bias_->at({query[0], query[2], query[1], first}) : nullptr;
        kernels_.attend(record_at(buffers, part, reader), buffers.input(0) + q_.at(query), bias,
                        current, layout_, next, reader);
      }
    }
  }

  void join(const Buffers& buffers, std::int64_t group, std::int64_t reader,
            std::int64_t parts) const {
    const float* const records = record_at(buffers, group * parts, reader);
    const std::int64_t stride = layout_.readers * record_;
    const float* const peaks = records + layout_.width;
    float peak = kMasked;
    for (std::int64_t part = 0; part < parts; ++part) peak = std::max(peak, peaks[part * stride]);

    thread_local ThreadScratch scratch;
    float* const shares = scratch.get(parts);
    float total = 0;
    for (std::int64_t part = 0; part < parts; ++part) {
      shares[part] = peak == kMasked ? 1 : std::exp(peaks[part * stride] - peak);
      total += shares[part] * peaks[part * stride + 1];
    }
    const bool is_zeroed = std::isnan(total) ? layout_.zeroes_nan : total == 0 && zeroes_masked_;
    for (std::int64_t part = 0; part < parts; ++part)
      shares[part] = is_zeroed ? 0 : shares[part] / total;
    engine_.simd.products.blend_rows(buffers.result(0) + result_.at(query_at(group, reader)),
                                     shares, records, stride, parts, layout_.width);
  }

  const Engine& engine_;
  const simd::FewQueryKernels& kernels_ = simd::few_query_kernels();
  View q_;
  View k_;
  View v_;
  View result_;
  std::optional<View> bias_;
  std::int64_t groups_;
  std::int64_t heads_each_;
  std::int64_t record_;  ///< Its floats.
  bool zeroes_masked_;
  simd::KeyLayout layout_{};
};

}  // namespace

Body plan_few_queries(Planning& p) {
  if (p.shape(0)[1] > kFewQueries) return {};
  for (const std::size_t input : {0, 1, 2}) {
    if (p.view(input).strides[3] != 1) return {};
  }
  return FewQueries(p);
}

}  // namespace spool::cpu
