// Softmax over the last axis, and cross-entropy with its gradient.
#include "primitives/softmax.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "primitives/working_memory.hpp"

namespace spool::primitives {
namespace {

std::vector<double> log_softmax_of_row(const TensorRef& x, const Shape& position) {
  poll_cancel();
  std::vector<double> row;
  row.reserve(affordable<double>(x.shape().back()));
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
  if (launch.results[0].view.count() == 0) return;
  const bool log = launch.attributes.flag("log");
  for_each_position(with_last(launch.inputs[0].shape(), 1), [&](Shape position) {
    for (const double value : log_softmax_of_row(launch.inputs[0], position)) {
      launch.results[0].set_real(position, log ? value : std::exp(value));
      ++position.back();
    }
  });
}

/// Of each example, from (logits [..., class], labels [...]).
Type loss_type(const Infer& op) {
  op.expect_arguments(0);
  op.expect_floats(1);
  op.expect_indices(1);
  op.expect_rank(0, 1, kMaxRank);
  Type loss = op[0];
  loss.axes.pop_back();
  op.expect_sizes(1, loss.axes);
  return loss;
}

Types infer_cross_entropy(const Infer& op) {
  op.expect_inputs(2);
  return {loss_type(op)};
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

/// (logits, labels, dy [...]) -> the gradient of the logits.
Types infer_cross_entropy_grad(const Infer& op) {
  op.expect_inputs(3);
  const Type loss = loss_type(op);
  op.expect_dtype(2, loss.dtype);
  op.expect_sizes(2, loss.axes);
  return {op[0]};
}

void run_cross_entropy_grad(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  const TensorRef& labels = launch.inputs[1];
  for_each_position(labels.shape(), [&](const Shape& example) {
    Shape position = append(example, Shape{0});
    for (const double log : log_softmax_of_row(launch.inputs[0], position)) {
      const bool is_label = position.back() == labels.get(example).integer();
      launch.results[0].set_real(
          position, (std::exp(log) - (is_label ? 1 : 0)) * launch.inputs[2].real(example));
      ++position.back();
    }
  });
}

}  // namespace

void take_log_softmax(std::vector<double>& scores) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double score : scores) largest = std::max(largest, score);
  double total = 0;
  for (const double score : scores) total += std::exp(score - largest);
  for (double& score : scores) score = score - largest - std::log(total);
}

const Primitive kSoftmax{"softmax", "log", infer_softmax, run_softmax};
const Primitive kCrossEntropy{"cross_entropy", "", infer_cross_entropy, run_cross_entropy};
const Primitive kCrossEntropyGrad{"cross_entropy_grad", "", infer_cross_entropy_grad,
                                  run_cross_entropy_grad};

}  // namespace spool::primitives
