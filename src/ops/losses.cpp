#include "ops/losses.hpp"

#include <spool/ops/index.hpp>
#include <spool/ops/network.hpp>

#include <algorithm>

#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// For each of the logits. It is never stored: the kernels that read it compute it.
Value is_label(const Value& labels, const Value& logits) {
  const Value classes = iota(Type::with_sizes(labels.dtype(), logits.sizes()), -1);
  return equal(classes, expand_dims(labels, {-1}));
}

Values expand_cross_entropy_grad(const Node& node) {
  const Value chances = softmax(node.inputs[0]);
  const Value errors = where(is_label(node.inputs[1], node.inputs[0]), chances - 1, chances);
  return {errors * expand_dims(node.inputs[2], {-1})};
}

const Op kCrossEntropyGrad{.name = "cross_entropy_grad",
                           .primitive = &primitives::kCrossEntropyGrad,
                           .expand = expand_cross_entropy_grad,
                           .is_summed_in_f32 = true};

Values grad_of_cross_entropy(const Backward& b) {
  return {make(kCrossEntropyGrad, {b.input(0), b.input(1), b.dy()}), {}};
}

const Op kCrossEntropy{.name = "cross_entropy",
                       .primitive = &primitives::kCrossEntropy,
                       .grad = grad_of_cross_entropy,
                       .is_summed_in_f32 = true};

/// The axis whose name the labels lack, or else the last one without a name, or else the last.
std::int64_t class_axis(const Value& logits, const Value& labels) {
  const std::vector<Axis>& axes = logits.type().axes;
  for (std::size_t axis = 0; axis < axes.size() && ops::has_names(labels); ++axis) {
    if (!axes[axis].name.empty() && !ops::find_axis(labels.type().axes, axes[axis].name))
      return static_cast<std::int64_t>(axis);
  }
  Ints unnamed = ops::all_axes(axes.size());
  std::erase_if(unnamed, [&](std::int64_t axis) { return !ops::name_of(logits, axis).empty(); });
  return ops::has_names(labels) && !unnamed.empty() ? unnamed.back() : ops::position(logits, -1);
}

/// The target, with the prediction's axes in their order, and without names.
Value target_like(const Value& prediction, const Value& target) {
  // A target of [n] for a prediction of [n, 1] would broadcast to [n, n], and train on nonsense.
  if (prediction.rank() != target.rank())
    fail("the prediction is {} and the target {}", prediction.type(), target.type());
  return reshape(ops::fitted(target, prediction, ops::all_axes(prediction.rank())),
                 prediction.sizes());
}

/// The weights of the classes, as one axis of the type of the scores. Without any, each is 1.
Value class_weights(const Value& weight, const Value& scores) {
  if (!weight) return ones({scores.size(-1)}, scores.dtype());
  if (weight.rank() != 1 || surely_differ(weight.size(0), scores.size(-1)))
    fail("there are {} classes, and their weights are {}", scores.size(-1), weight.type());
  return cast(reshape(ops::bare(weight), {scores.size(-1)}), scores.dtype());
}

/// The classes are last, and `weights` has one for each.
Value cross_entropy_of_chances(const Value& scores, Value chances, const Value& weights,
                               double smoothing) {
  if (smoothing > 0)
    chances = chances * (1 - smoothing) + smoothing / to_value(scores.size(-1), scores.dtype());
  return -mean(sum(log_softmax(scores) * chances * weights, -1));
}

}  // namespace

Value ops::label_weights(const Value& labels, const Value& weight, std::int64_t ignore_index,
                         DType dtype) {
  const Value counts = not_equal(cast(labels, DType::kI64), ignore_index);
  if (!weight) return cast(counts, dtype);
  return where(counts, take(cast(weight, dtype), where(counts, labels, 0)), 0);
}

Value cross_entropy(const Value& logits, const Value& labels, const Value& weight,
                    std::int64_t ignore_index, double label_smoothing) {
  return ops::written("cross_entropy", {logits, labels, weight}, [&] {
    if (!(label_smoothing >= 0 && label_smoothing <= 1))
      fail("label_smoothing must be from 0 to 1, not {}", label_smoothing);
    if (!is_float(logits.dtype())) fail("the logits must be floats");
    const DType wide = logits.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    if (is_float(labels.dtype()) && labels.rank() == logits.rank() && logits.rank() > 0) {
      const Value scores = cast(ops::bare(logits), wide);
      return cast(cross_entropy_of_chances(scores, cast(target_like(logits, labels), wide),
                                           class_weights(weight, scores), label_smoothing),
                  logits.dtype());
    }
    if (labels.rank() + 1 != logits.rank())
      fail("the labels must have all the axes of the logits but one");
    if (!is_integer(labels.dtype())) fail("the labels must be integers");

    const std::int64_t classes = class_axis(logits, labels);
    const Value scores = cast(ops::move_axis(ops::bare(logits), classes, -1), wide);
    const Value picks =
        cast(ops::fitted(labels, logits, ops::other_axes(logits, {classes})), DType::kI64);
    const Value counts = not_equal(picks, ignore_index);
    const Value weights = class_weights(weight, scores);
    const Value safe = where(counts, picks, 0);
    const Value plain = make(kCrossEntropy, {scores, safe});
    const Value shares = ops::label_weights(picks, weight ? weights : weight, ignore_index, wide);
    Value losses = weight ? plain * shares : plain;
    if (label_smoothing > 0) {
      // Each class's loss is the label's plus the gap between them, so no second softmax is kept.
      const Value own = sum(where(is_label(safe, scores), scores, 0), -1, true);
      const Value of_all = plain * mean(weights) + mean((own - scores) * weights, -1);
      losses = losses * (1 - label_smoothing) + of_all * label_smoothing;
    }
    const Value total = sum(shares);
    return cast(sum(where(counts, losses, 0)) / where(equal(total, 0), 1, total), logits.dtype());
  });
}

Value bce(const Value& logits, const Value& target) {
  return ops::written("bce", {logits, target}, [&] {
    if (!is_float(logits.dtype())) fail("the logits must be floats");
    const Value x = ops::bare(logits);
    const Value wanted = cast(target_like(logits, target), x.dtype());
    // Neither term cancels the other, however sure the prediction is.
    return mean(wanted * softplus(-x) + (1 - wanted) * softplus(x));
  });
}

Value mse(const Value& prediction, const Value& target) {
  return ops::written("mse", {prediction, target}, [&] {
    const Value difference = ops::bare(prediction) - target_like(prediction, target);
    return mean(difference * difference);
  });
}

Value l1(const Value& prediction, const Value& target) {
  return ops::written("l1", {prediction, target}, [&] {
    return mean(abs(ops::bare(prediction) - target_like(prediction, target)));
  });
}

}  // namespace spool
