// Attention and its gradient, as work for threads. A group is one batch's head of keys and values,
// with the queries of all the heads that it serves.
#include "devices/cpu/simd/attention.hpp"

#include "core/memory.hpp"
#include "devices/cpu/few_queries.hpp"
#include "devices/cpu/simd/rows.hpp"
#include "primitives/softmax.hpp"

namespace spool::cpu {
namespace {

/// A task packs its group's keys and values, which takes about this many queries to repay.
constexpr std::int64_t kQueriesInATask = 256;

thread_local ThreadScratch attention_scratch;

class Groups {
 public:
  /// `bias` is the input that the bias would be. The gradient has dy before it.
  Groups(Planning& p, std::size_t bias) : bias_(bias) {
    for (std::size_t input = 0; input < bias; ++input) {
      if (p.view(input).strides[3] != 1) p.make_dense(input);
      views_.push_back(p.view(input));
    }
    const Shape q = p.shape(0);
    const Shape k = p.shape(1);
    if (p.input_count() > bias) bias_view_ = p.view(bias).broadcast_to({q[0], q[2], q[1], k[1]});
    y_ = View::dense(p.result().shape);
    key_heads_ = k[2];
    heads_each_ = q[2] / k[2];
    const Attributes& attributes = p.attributes();
    form_ = {q[1],
             k[1],
             q[3],
             p.shape(2)[3],
             static_cast<float>(attributes.real("scale")),
             attributes.flag("causal"),
             attributes.flag("zero_masked_rows"),
             attributes.flag("zero_nan_rows")};
  }

  std::int64_t count() const { return y_.sizes[0] * key_heads_; }
  std::int64_t queries_each() const { return heads_each_ * form_.queries; }
  /// Of the forward pass, in the pool's unit.
  double cost() const {
    return static_cast<double>(count() * queries_each()) * static_cast<double>(form_.keys) *
           static_cast<double>(form_.features + form_.outputs) / 2;
  }

  /// But for dk and dv.
  simd::Attention attention(const Buffers& buffers, std::int64_t group, Range queries) const {
    simd::Attention attention = form_;
    attention.own = operands(buffers, group);
    if (group + 1 < count()) attention.next = operands(buffers, group + 1);
    attention.rows = queries;
    return attention;
  }

  /// A group's part of a tensor [batch, position, head, feature].
  template <class T>
  simd::Heads<T> heads(T* data, const View& view, std::int64_t group) const {
    const std::int64_t head = group % key_heads_ * (view.sizes[2] / key_heads_);
    return {data + group / key_heads_ * view.strides[0] + head * view.strides[2], view.strides[2],
            view.strides[1]};
  }

 private:
  simd::AttentionOperands operands(const Buffers& buffers, std::int64_t group) const {
    const auto input = [&](std::size_t i) { return heads(buffers.input(i), views_[i], group); };
    simd::AttentionOperands found;
    found.q = input(0);
    found.k = input(1);
    found.v = input(2);
    if (bias_ == primitives::kBiasOfGradient) found.dy = input(3);
    found.y = heads(buffers.result(0), y_, group);
    if (bias_view_) {
      const Shape& strides = bias_view_->strides;
      found.bias = {buffers.input(bias_) + group / key_heads_ * strides[0] +
                        group % key_heads_ * heads_each_ * strides[1],
                    strides[1], strides[2], strides[3]};
    }
    return found;
  }

  std::size_t bias_;
  std::vector<View> views_;  ///< Of the inputs before it.
  std::optional<View> bias_view_;
  View y_;
  std::int64_t key_heads_ = 1;
  std::int64_t heads_each_ = 1;
  simd::Attention form_{};
};

/// The gradients of keys and values are sums over a group's queries. Where groups are few, those
/// are cut into parts by the shape alone, and a second pass adds up the parts.
class Gradient {
 public:
  explicit Gradient(Planning& p)
      : engine_(p.engine),
        groups_(p, primitives::kBiasOfGradient),
        dk_(View::dense(p.shape(1))),
        dv_(View::dense(p.shape(2))),
        parts_(std::clamp<std::int64_t>(groups_.queries_each() / (kQueriesInATask / 2), 1,
                                        ceil_div(kEnoughTasks, groups_.count()))),
        tasks_(std::min(groups_.count() * parts_, engine_.pool.tasks_for(groups_.cost() * 2.5))) {
    if (parts_ > 1) p.step.scratch_bytes = byte_size(DType::kF32, {parts_, floats_in_a_part()});
  }

  void operator()(const Buffers& buffers) const {
    engine_.pool.run(tasks_, [&](std::int64_t task) {
      const Range own = Range{0, groups_.count() * parts_}.part(task, tasks_);
      for (std::int64_t i = own.begin; i < own.end; ++i) run_part(buffers, i / parts_, i % parts_);
    });
    if (parts_ == 1) return;
    const auto* const sums = static_cast<const float*>(buffers.scratch);
    add_parts(buffers.result(1), sums, dk_.count());
    add_parts(buffers.result(2), sums + dk_.count(), dv_.count());
  }

 private:
  static constexpr std::int64_t kEnoughTasks = 16;

  std::int64_t floats_in_a_part() const { return dk_.count() + dv_.count(); }

  void run_part(const Buffers& buffers, std::int64_t group, std::int64_t part) const {
    float* dk = buffers.result(1);
    float* dv = buffers.result(2);
    if (parts_ > 1) {
      dk = static_cast<float*>(buffers.scratch) + part * floats_in_a_part();
      dv = dk + dk_.count();
    }
    simd::Attention attention =
        groups_.attention(buffers, group, Range{0, groups_.queries_each()}.part(part, parts_));
    const auto place = [&](simd::AttentionOperands& operands, std::int64_t which) {
      operands.dk = groups_.heads(dk, dk_, which);
      operands.dv = groups_.heads(dv, dv_, which);
    };
    place(attention.own, group);
    if (group + 1 < groups_.count()) place(attention.next, group + 1);
    if (part + 1 < parts_) attention.next = {};
    engine_.simd.attention.attend_grad(attention, attention_scratch);
  }

  void add_parts(float* total, const float* first, std::int64_t count) const {
    engine_.pool.split(count, parts_, [&](Range own) {
      engine_.simd.rows.add_rows(total + own.begin, first + own.begin, {parts_, own.size()},
                                 floats_in_a_part());
    });
  }

  const Engine& engine_;
  Groups groups_;
  View dk_;
  View dv_;
  std::int64_t parts_;
  std::int64_t tasks_;
};

}  // namespace

Body plan_attention(Planning& p) {
  if (!p.attributes().flag("causal") || p.shape(0)[1] == 1) {
    if (Body body = plan_few_queries(p)) return body;
  }
  Groups groups(p, primitives::kBias);
  const std::int64_t each = groups.queries_each();
  const Range all{0, groups.count() * each};
  const std::int64_t per_thread =
      std::clamp<std::int64_t>(all.size() / p.engine.pool.threads() / kQueriesInATask, 1, 4);
  const std::int64_t tasks = std::min(std::max(groups.count(), all.size() / 16),
                                      p.engine.pool.tasks_for(groups.cost(), per_thread));
  return
      [&engine = p.engine, groups = std::move(groups), each, all, tasks](const Buffers& buffers) {
        engine.pool.run(tasks, [&](std::int64_t task) {
          const Range own = all.part(task, tasks);
          for (std::int64_t group = own.begin / each; group * each < own.end; ++group) {
            const Range queries{std::max<std::int64_t>(own.begin - group * each, 0),
                                std::min(own.end - group * each, each)};
            simd::Attention attention = groups.attention(buffers, group, queries);
            attention.keys = primitives::keys_in_use(buffers.inputs, attention.keys);
            engine.simd.attention.attend(attention, attention_scratch);
          }
        });
      };
}

Body plan_attention_grad(Planning& p) { return Gradient(p); }

}  // namespace spool::cpu
