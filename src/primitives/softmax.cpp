// Softmax over the last axis, and the two primitives that are built around one.
#include "primitives/softmax.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "primitives/product.hpp"

namespace spool::primitives {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// Turns scores into the logarithms of their softmax. A row with a NaN or +inf, or of nothing but
/// -inf, becomes NaN.
void take_log_softmax(std::vector<double>& scores) {
  double largest = kMasked;
  for (const double score : scores) largest = std::max(largest, score);
  double total = 0;
  for (const double score : scores) total += std::exp(score - largest);
  for (double& score : scores) score = score - largest - std::log(total);
}

std::vector<double> log_softmax_of_row(const TensorRef& x, const Shape& position) {
  std::vector<double> row;
  for (std::int64_t i = 0; i < x.shape().back(); ++i) row.push_back(x.real(with_last(position, i)));
  take_log_softmax(row);
  return row;
}

Types infer_softmax(const Infer& op) {
  op.expect_inputs(1);
  op.expect_arguments(0);
  op.expect_floats(1);
  op.expect_rank(0, 1, kMaxRank);
  op.attributes.flag("log");
  return {op[0]};
}

void run_softmax(const Launch& launch) {
  const bool log = launch.attributes.flag("log");
  for_each_position(with_last(launch.inputs[0].shape(), 1), [&](Shape position) {
    for (const double value : log_softmax_of_row(launch.inputs[0], position)) {
      launch.results[0].set_real(position, log ? value : std::exp(value));
      ++position.back();
    }
  });
}

/// (logits [..., class], labels [...]) -> each example's loss.
Types infer_cross_entropy(const Infer& op) {
  op.expect_inputs(2);
  op.expect_arguments(0);
  op.expect_floats(1);
  op.expect_indices(1);
  op.expect_rank(0, 1, kMaxRank);
  Type loss = op[0];
  loss.axes.pop_back();
  op.expect_sizes(1, loss.axes);
  return {loss};
}

void run_cross_entropy(const Launch& launch) {
  const TensorRef& logits = launch.inputs[0];
  const TensorRef& labels = launch.inputs[1];
  for_each_position(labels.shape(), [&](const Shape& example) {
    const std::int64_t label = checked_label(labels.get(example).integer(), logits.shape().back());
    const std::vector<double> row = log_softmax_of_row(logits, append(example, Shape{0}));
    launch.results[0].set_real(example, -row[static_cast<std::size_t>(label)]);
  });
}

/// (q, k, v, optional bias). All but the bias, and the result, are [batch, position, head,
/// feature], which is how the projections around an attention have them. The bias broadcasts to
/// [batch, head, query, key]. Each head of k and v serves an equal run of q's heads.
Types infer_attention(const Infer& op) {
  op.expect_inputs(3, 4);
  op.expect_arguments(0);
  op.expect_floats(op.inputs.size());
  op.attributes.real("scale");
  for (std::size_t input = 0; input < 3; ++input) {
    op.expect_rank(input, 4);
    op.expect_equal({0, 0}, {input, 0});
  }
  op.attributes.flag("zero_masked_rows");
  op.attributes.flag("zero_nan_rows");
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
  if (op.inputs.size() == 4) op.expect_broadcasts_to(3, scores.axes);
  return {{op[0].dtype, {q[0], q[1], q[2], op[{2, 3}]}}};
}

void run_attention(const Launch& launch) {
  const TensorRef& result = launch.results[0];
  if (result.view.count() == 0) return;
  const Widened<double> q(launch.inputs[0]);
  const Widened<double> k(launch.inputs[1]);
  const Widened<double> v(launch.inputs[2]);
  const double scale = launch.attributes.real("scale");
  const std::int64_t keys = k.shape()[1];
  std::optional<TensorRef> bias;
  if (launch.inputs.size() == 4)
    bias = launch.inputs[3].broadcast_to({result.size(0), result.size(2), result.size(1), keys});

  for_each_position(with_last(q.shape(), 1), [&](Shape query) {
    const std::int64_t head = query[2] / (q.shape()[2] / k.shape()[2]);
    const double* features = q.from(query);
    std::vector<double> scores;
    for (std::int64_t key = 0; key < keys; ++key) {
      double score = scale * std::inner_product(features, features + q.shape().back(),
                                                k.from({query[0], key, head, 0}), 0.0);
      if (bias) score += bias->real({query[0], query[2], query[1], key});
      // Rounded, because a huge bias must swallow the score here as it does in the plain graph.
      scores.push_back(Scalar::of(result.dtype, score).real());
    }
    const bool is_masked = std::ranges::count(scores, kMasked) == std::ssize(scores);
    take_log_softmax(scores);
    if ((launch.attributes.flag("zero_masked_rows") && is_masked) ||
        (launch.attributes.flag("zero_nan_rows") && !scores.empty() && std::isnan(scores[0]))) {
      std::ranges::fill(scores, kMasked);
    }
    std::vector<double> sums(static_cast<std::size_t>(result.size(3)));
    for (std::int64_t key = 0; key < keys; ++key) {
      add_scaled<double>(sums, std::exp(scores[static_cast<std::size_t>(key)]),
                         v.from({query[0], key, head, 0}));
    }
    for (const double sum : sums) {
      result.set_real(query, sum);
      ++query.back();
    }
  });
}

}  // namespace

const Primitive kSoftmax{"softmax", "log", infer_softmax, run_softmax};
const Primitive kCrossEntropy{"cross_entropy", "", infer_cross_entropy, run_cross_entropy};
const Primitive kAttention{"attention", "scale zero_masked_rows zero_nan_rows", infer_attention,
                           run_attention};

}  // namespace spool::primitives
