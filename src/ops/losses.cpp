#include <algorithm>

#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

Values grad_of_cross_entropy(const Backward& b) {
  const Value& logits = b.input(0);
  const Value& labels = b.input(1);
  const Value classes = iota(Type::with_sizes(labels.dtype(), logits.sizes()), -1);
  const Value chances = softmax(logits);
  const Value errors = where(equal(classes, expand_dims(labels, {-1})), chances - 1, chances);
  return {errors * expand_dims(b.dy(), {-1}), {}};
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

}  // namespace

Value cross_entropy(const Value& logits, const Value& labels) {
  return ops::written("cross_entropy", {logits, labels}, [&] {
    if (labels.rank() + 1 != logits.rank())
      fail("the labels must have all the axes of the logits but one");
    const std::int64_t classes = class_axis(logits, labels);
    Value picks = ops::fitted(labels, logits, ops::other_axes(logits, {classes}));
    if (is_integer(picks.dtype()) && picks.dtype() != DType::kI32) picks = cast(picks, DType::kI64);
    return mean(make(kCrossEntropy, {ops::move_axis(ops::bare(logits), classes, -1), picks}));
  });
}

Value mse(const Value& prediction, const Value& target) {
  return ops::written("mse", {prediction, target}, [&] {
    // A target of [n] for a prediction of [n, 1] would broadcast to [n, n], and train on nonsense.
    if (prediction.rank() != target.rank())
      fail("the prediction is {} and the target {}", prediction.type(), target.type());
    const Value wanted = ops::fitted(target, prediction, ops::all_axes(prediction.rank()));
    const Value difference = ops::bare(prediction) - reshape(wanted, prediction.sizes());
    return mean(difference * difference);
  });
}

}  // namespace spool
