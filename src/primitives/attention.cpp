// Attention and its gradient. q, k, v, the result and their gradients are [batch, position, head,
// feature], which is how the projections around an attention have them. The bias broadcasts to
// [batch, head, query, key]. Each head of k and v serves an equal run of q's heads.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "primitives/product.hpp"
#include "primitives/softmax.hpp"

namespace spool::primitives {
namespace {

constexpr std::string_view kAttributes = "causal scale zero_masked_rows zero_nan_rows";
constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// Of the attention of the first three inputs, and of the input `bias` if there is one.
Type result_type(const Infer& op, std::size_t bias) {
  op.expect_arguments(0);
  op.expect_floats(std::min(op.inputs.size(), bias + 1));
  op.attributes.real("scale");
  for (const char* name : {"causal", "zero_masked_rows", "zero_nan_rows"}) op.attributes.flag(name);
  for (std::size_t input = 0; input < 3; ++input) {
    op.expect_rank(input, 4);
    op.expect_equal({0, 0}, {input, 0});
  }
  op.expect_equal({1, 2}, {2, 2});
  const Size& heads = op[0].size(2);
  const Size& shared = op[1].size(2);
  if (heads != shared && (shared == 0 || surely_differ(heads / shared * shared, heads))) {
    fail("{} must be a multiple of {}", op.describe({0, 2}), op.describe({1, 2}));
  }
  op.expect_equal({0, 3}, {1, 3});
  op.expect_equal({1, 1}, {2, 1});
  const std::vector<Axis>& q = op[0].axes;
  const Type scores{op[0].dtype, {q[0], q[2], q[1], op[{1, 1}]}};
  if (scores.is_static()) element_count(scores.shape());
  if (op.inputs.size() > bias) op.expect_broadcasts_to(bias, scores.axes);
  return {op[0].dtype, {q[0], q[1], q[2], op[{2, 3}]}};
}

/// (q, k, v, optional bias, optional count).
Types infer_attention(const Infer& op) {
  op.expect_inputs(3, kKeyCount + 1);
  if (op.inputs.size() > kKeyCount) {
    op.expect_dtype(kKeyCount, DType::kI32);
    op.expect_rank(kKeyCount, 0);
  }
  return {result_type(op, kBias)};
}

/// (q, k, v, dy, optional bias) -> the gradients of q, k and v.
Types infer_attention_grad(const Infer& op) {
  op.expect_inputs(kBiasOfGradient, kBiasOfGradient + 1);
  op.expect_sizes(3, result_type(op, kBiasOfGradient).axes);
  return {op[0], op[1], op[2]};
}

double dot(const double* a, const double* b, std::int64_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

/// A query is the position in q of its first feature.
class Operands {
 public:
  Operands(const Launch& launch, std::size_t bias, std::int64_t keys)
      : q(launch.inputs[0]),
        k(launch.inputs[1]),
        v(launch.inputs[2]),
        launch_(launch),
        keys_(keys) {
    if (launch.inputs.size() <= bias) return;
    bias_ =
        launch.inputs[bias].broadcast_to({q.shape()[0], q.shape()[2], q.shape()[1], k.shape()[1]});
  }

  /// The position in k and v of one of the query's keys.
  Shape key_at(const Shape& query, std::size_t key) const {
    return {query[0], static_cast<std::int64_t>(key), query[2] / (q.shape()[2] / k.shape()[2]), 0};
  }

  std::vector<double> weights(const Shape& query) const {
    poll_cancel();
    const Attributes& attributes = launch_.attributes;
    const double scale = attributes.real("scale");
    const std::int64_t later = attributes.flag("causal") ? q.shape()[1] - 1 - query[1] : 0;
    std::vector<double> scores;
    for (std::int64_t key = 0; key < keys_; ++key) {
      double score = scale * dot(q.from(query), k.from(key_at(query, scores.size())), q.shape()[3]);
      if (key >= keys_ - later) {
        score += kMasked;
      } else if (bias_) {
        score += bias_->real({query[0], query[2], query[1], key});
      }
      // Rounded, because a huge bias must swallow the score here as it does in the plain graph.
      scores.push_back(Scalar::of(launch_.inputs[0].dtype, score).real());
    }
    const bool is_masked = std::ranges::count(scores, kMasked) == std::ssize(scores);
    take_log_softmax(scores);
    const bool is_zeroed =
        (attributes.flag("zero_masked_rows") && is_masked) ||
        (attributes.flag("zero_nan_rows") && !scores.empty() && std::isnan(scores[0]));
    for (double& score : scores) score = is_zeroed ? 0 : std::exp(score);
    return scores;
  }

  const Widened<double> q, k, v;

 private:
  const Launch& launch_;
  std::int64_t keys_;
  std::optional<TensorRef> bias_;
};

/// The sums that make a result.
class Sums {
 public:
  explicit Sums(const TensorRef& result)
      : result_(result), sums_(affordable<double>(result.view.count())) {}

  /// To the features that start at this position.
  void add(const Shape& first, double factor, const double* row) {
    add_scaled<double>({sums_.data() + dense_.at(first), static_cast<std::size_t>(result_.size(3))},
                       factor, row);
  }
  void store() const {
    auto sum = sums_.begin();
    for_each_position(result_.shape(), [&](const Shape& at) { result_.set_real(at, *sum++); });
  }

 private:
  const TensorRef& result_;
  View dense_ = View::dense(result_.shape());
  std::vector<double> sums_;
};

void run_attention(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  std::int64_t keys = launch.inputs[1].size(1);
  if (launch.inputs.size() > kKeyCount)
    keys = keys_in_use(launch.inputs[kKeyCount].get({}).integer(), keys);
  const Operands in(launch, kBias, keys);
  Sums y(launch.results[0]);
  for_each_position(with_last(in.q.shape(), 1), [&](const Shape& query) {
    const std::vector<double> weights = in.weights(query);
    for (std::size_t key = 0; key < weights.size(); ++key)
      y.add(query, weights[key], in.v.from(in.key_at(query, key)));
  });
  y.store();
}

void run_attention_grad(const Launch& launch) {
  if (std::ranges::all_of(launch.results, [](const TensorRef& x) { return x.view.count() == 0; }))
    return;
  const Operands in(launch, kBiasOfGradient, launch.inputs[1].size(1));
  const Widened<double> dy(launch.inputs[3]);
  const double scale = launch.attributes.real("scale");
  Sums dq(launch.results[0]);
  Sums dk(launch.results[1]);
  Sums dv(launch.results[2]);
  for_each_position(with_last(in.q.shape(), 1), [&](const Shape& query) {
    const std::vector<double> weights = in.weights(query);
    std::vector<double> slopes;  // The gradient of the weights.
    for (std::size_t key = 0; key < weights.size(); ++key)
      slopes.push_back(dot(dy.from(query), in.v.from(in.key_at(query, key)), dy.shape()[3]));
    const double mean = dot(weights.data(), slopes.data(), std::ssize(weights));
    for (std::size_t key = 0; key < weights.size(); ++key) {
      const Shape at = in.key_at(query, key);
      const double slope = weights[key] * (slopes[key] - mean) * scale;
      dq.add(query, slope, in.k.from(at));
      dk.add(at, slope, in.q.from(query));
      dv.add(at, weights[key], dy.from(query));
    }
  });
  for (const Sums* sums : {&dq, &dk, &dv}) sums->store();
}

}  // namespace

const Primitive kAttention{"attention", kAttributes, infer_attention, run_attention};
const Primitive kAttentionGrad{"attention_grad", kAttributes, infer_attention_grad,
                               run_attention_grad};

}  // namespace spool::primitives
