#include "ops/normalization.hpp"

#include "ops/reduce.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::Moments;

Values grad_of_layer_norm(const Backward& b) {
  const Ints last{-1};
  const Moments moments(b.input(0), last, b.node.attributes.real("epsilon"));
  const Value normal = moments.centred * moments.inverse_deviation;
  const Value g = b.dy() * b.input(1);
  const Value dx = g - mean(g, last, true) - normal * mean(g * normal, last, true);
  const Values affine = ops::sums_to({b.dy() * normal, b.dy()}, b.input(1).sizes());
  return {dx * moments.inverse_deviation, affine[0], affine[1]};
}

Types infer_batch_norm(const Infer& op) {
  op.expect_inputs(5);
  op.expect_floats(5);
  for (std::size_t input = 1; input < 5; ++input) {
    op.expect_rank(input, 1);
    op.expect_equal({0, -1}, {input, 0});
  }
  return {op[0]};
}

/// What training with the batch's own statistics computes. The gradient builds the same nodes
/// again, and the compiler merges the two.
struct Batch : Moments {
  explicit Batch(const Node& node)
      : Moments(node.inputs[0], ops::all_axes(node.inputs[0].rank() - 1),
                node.attributes.real("epsilon")),
        count(to_value(
            product(std::span<const Size>(node.inputs[0].sizes()).first(centred.rank() - 1)),
            centred.dtype())),
        factor(node.inputs[1] * inverse_deviation) {}

  Value count;
  Value factor;
};

Values expand_batch_training(const Node& node) {
  const Batch batch(node);
  const double momentum = node.attributes.real("momentum");
  const auto update = [&](const Value& running, const Value& now) {
    return running * (1 - momentum) + reshape(now, running.sizes()) * momentum;
  };
  const Value correction = batch.count / maximum(batch.count - 1, 1);
  return {batch.centred * batch.factor + node.inputs[2], update(node.inputs[3], batch.average),
          update(node.inputs[4],
                 node.attributes.flag("unbiased") ? batch.variance * correction : batch.variance)};
}

/// Two passes over the image, where the expansion's own gradient would take five.
Values grad_of_batch_training(const Backward& b) {
  if (b.gradients[1] || b.gradients[2]) fail("its running statistics have no gradient");
  const Batch batch(b.node);
  const Sizes channels = b.input(1).sizes();
  const Values sums = ops::sums_to({b.dy() * batch.centred, b.dy()}, channels);
  const Value slope = sums[0] * batch.inverse_deviation * batch.inverse_deviation / batch.count;
  const Value dx = (b.dy() - sums[1] / batch.count - batch.centred * slope) * batch.factor;
  return {dx, sums[0] * reshape(batch.inverse_deviation, channels), sums[1], {}, {}};
}

constexpr std::size_t kStatistics[] = {3, 4};

const Op kBatchNormTraining{
    .name = "batch_norm_training",
    .infer =
        [](const Infer& op) {
          return Types{infer_batch_norm(op)[0], op[3], op[4]};
        },
    .expand = expand_batch_training,
    .grad = grad_of_batch_training,
    .statistics = kStatistics,
    .inference =
        [](const Node& node) {
          return Values{make(ops::kBatchNorm, node.inputs, node.attributes), node.inputs[3],
                        node.inputs[4]};
        },
};

}  // namespace

namespace ops {

const Op kLayerNorm{.name = "layer_norm",
                    .primitive = &primitives::kNormalize,
                    .grad = grad_of_layer_norm,
                    .is_summed_in_f32 = true};

const Op kBatchNorm{
    .name = "batch_norm",
    .infer = infer_batch_norm,
    .expand =
        [](const Node& node) {
          const Affine affine = batch_norm_affine(node);
          return Values{node.inputs[0] * affine.factor + affine.shift};
        },
    .statistics = kStatistics,
};

Moments::Moments(const Value& x, const Ints& axes, double epsilon)
    : average(mean(x, axes, true)),
      centred(x - average),
      variance(mean(centred * centred, axes, true)),
      inverse_deviation(rsqrt(variance + epsilon)) {}

Affine batch_norm_affine(const Node& node) {
  const Value factor = node.inputs[1] / sqrt(node.inputs[4] + node.attributes.real("epsilon"));
  return {factor, node.inputs[2] - node.inputs[3] * factor};
}

Values batch_norm_results(const Values& inputs, const BatchNormOptions& options) {
  Values operands = inputs;
  operands[0] = SourceScope::check("batch_norm", [&] { return channels_last(inputs[0]); });
  const Attributes attributes{{"epsilon", options.epsilon},
                              {"momentum", options.momentum},
                              {"unbiased", std::int64_t{options.unbiased}}};
  Values results = make(options.training ? kBatchNormTraining : kBatchNorm, operands, attributes)
                       .node()
                       .results();
  results[0] = channels_first(results[0]);
  return results;
}

}  // namespace ops

Value layer_norm(const Value& x, const Value& scale, const Value& bias, double epsilon) {
  return make(ops::kLayerNorm, {x, scale, bias}, {{"epsilon", epsilon}});
}

Value batch_norm(const Value& x, const Value& scale, const Value& bias, const Value& running_mean,
                 const Value& running_variance, const BatchNormOptions& options) {
  return ops::batch_norm_results({x, scale, bias, running_mean, running_variance}, options)[0];
}

}  // namespace spool
