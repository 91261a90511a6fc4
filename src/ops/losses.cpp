#include <spool/ops.hpp>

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

}  // namespace

Value cross_entropy(const Value& logits, const Value& labels) {
  return mean(make(kCrossEntropy, {logits, labels}));
}

Value mse(const Value& prediction, const Value& target) {
  // A target of [n] for a prediction of [n, 1] would broadcast to [n, n], and train on nonsense.
  const std::string mismatch =
      fmt::format("the prediction is {} and the target {}", prediction.type(), target.type());
  Value checked = target;
  SourceScope::check("mse", [&] {
    if (prediction.rank() != target.rank()) fail("{}", mismatch);
    for (const std::int64_t axis : ops::all_axes(target.rank())) {
      checked = ops::require(checked, {target.size(axis), prediction.size(axis), mismatch});
    }
  });
  const Value difference = prediction - reshape(checked, prediction.sizes());
  return mean(difference * difference);
}

}  // namespace spool
