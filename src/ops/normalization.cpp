// Norms and dropout.
#include "ops/normalization.hpp"

#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/linear.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::Moments;

Values expand_layer_norm_grad(const Node& node) {
  const Ints last{-1};
  const Value& scale = node.inputs[1];
  const Value& dy = node.inputs[2];
  const Moments moments(node.inputs[0], last, node.attributes.real("epsilon"));
  const Value normal = moments.centred * moments.inverse_deviation;
  const Value g = dy * scale;
  const Value dx =
      (g - mean(g, last, true) - normal * mean(g * normal, last, true)) * moments.inverse_deviation;
  const Values affine = ops::sums_to({dy * normal, dy}, scale.sizes());
  return {node.inputs.size() > 3 ? dx + node.inputs[3] : dx, affine[0], affine[1]};
}

const Op kLayerNormGrad{.name = "layer_norm_grad",
                        .primitive = &primitives::kNormalizeGrad,
                        .expand = expand_layer_norm_grad,
                        .is_summed_in_f32 = true};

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
struct Batch {
  explicit Batch(const Node& node) {
    const Value& x = node.inputs[0];
    const Size elements = product(std::span<const Size>(x.sizes()).first(x.rank() - 1));
    // One pass takes both moments, about the mean of a sixteenth of the examples. That is within
    // four deviations of the true mean, so the variance loses at most four bits to cancellation.
    const Value some = ops::narrow(x, 0, 0, (x.size(0) + 15) / 16);
    const Value guess = stop_gradient(mean(ops::widened(some), ops::all_axes(x.rank() - 1), true));
    const Value offset = ops::widened(x) - guess;
    const Values sums = ops::sums_to({offset, offset * offset}, guess.sizes());
    const Value error = sums[0] / elements;
    average = cast(guess + error, x.dtype());
    variance = cast(relu(sums[1] / elements - error * error), x.dtype());
    centred = x - average;
    inverse_deviation = rsqrt(variance + node.attributes.real("epsilon"));
    count = to_value(elements, x.dtype());
    factor = node.inputs[1] * inverse_deviation;
  }

  Value average, variance, centred, inverse_deviation, count, factor;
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
  // A shift of a channel changes nothing, so a bias before the norm has a gradient of 0; or of NaN,
  // if anything here is not finite.
  const Value total = (slope + sums[1]) * batch.factor * 0;
  const Value d_scale = sums[0] * reshape(batch.inverse_deviation, channels);
  return {ops::with_known_sum(dx, total), d_scale, sums[1], {}, {}};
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

/// The axes that a norm is over.
Ints normalized_axes(const Value& x, const Value& weight, const AxisRefs& axis) {
  if (!is_float(x.dtype())) fail("it takes floats, not {}", x.dtype());
  if (axis.given) return ops::positions(x, axis);
  if (!weight) return ops::last_axes(x, 1);
  if (ops::find_axis(weight.type().axes, "")) return ops::last_axes(x, weight.rank());
  return ops::axes_read_by(weight, ops::all_axes(weight.rank()), x);
}

/// `normalize` of x with these axes last, and bare.
template <class Normalize>
Value over_last(const Value& x, const Ints& axes, const Normalize& normalize) {
  Ints order = ops::other_axes(x, axes);
  order.insert(order.end(), axes.begin(), axes.end());
  const Value y = normalize(transpose(ops::bare(x), order));
  return ops::named_like(transpose(y, ops::inverse(order)), x);
}

}  // namespace

namespace ops {

const Op kLayerNorm{.name = "layer_norm",
                    .primitive = &primitives::kNormalize,
                    .grad = [](const Backward& b) { return grad_of_layer_norm(b, {}); },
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

Values grad_of_layer_norm(const Backward& b, const Value& so_far) {
  Values inputs{widened(b.input(0)), widened(b.input(1)), widened(b.dy())};
  if (so_far) inputs.push_back(widened(so_far));
  return make(kLayerNormGrad, inputs, b.node.attributes).node().results();
}

Moments::Moments(const Value& x, const Ints& axes, double epsilon)
    : average(mean(x, axes, true)),
      centred(x - average),
      variance(mean(centred * centred, axes, true)),
      inverse_deviation(rsqrt(variance + epsilon)) {}

Value inverse_rms(const Value& x, const Ints& axes, double epsilon) {
  const Value wide = widened(x);
  return rsqrt(mean(wide * wide, axes, true) + epsilon);
}

Affine batch_norm_affine(const Node& node) {
  const Value factor = node.inputs[1] / sqrt(node.inputs[4] + node.attributes.real("epsilon"));
  return {factor, node.inputs[2] - node.inputs[3] * factor};
}

Values batch_norm_results(const Values& inputs, const BatchNormOptions& options) {
  Values operands = inputs;
  operands[0] = SourceScope::check("batch_norm", [&] { return channels_last(inputs[0]); });
  const Attributes attributes{{"epsilon", options.eps},
                              {"momentum", options.momentum},
                              {"unbiased", std::int64_t{options.unbiased}}};
  Values results = make(options.training ? kBatchNormTraining : kBatchNorm, operands, attributes)
                       .node()
                       .results();
  results[0] = channels_first(results[0]);
  return results;
}

}  // namespace ops

Value layer_norm(const Value& x, const Value& weight, const Value& bias, double eps,
                 const AxisRefs& axis) {
  return ops::written("layer_norm", {x, weight, bias}, [&] {
    const Ints axes = normalized_axes(x, weight ? weight : bias, axis);
    ops::expect_type_of({weight, bias}, x);
    // Where x has no names to go by, the bias must lie as the weight does.
    const Value shift =
        weight && bias && ops::has_names(weight) && ops::has_names(bias)
            ? ops::named_like(ops::fitted(bias, weight, ops::all_axes(weight.rank())), weight)
            : bias;
    const Size width = product(ops::permuted<Size>(x.sizes(), axes));
    const auto row = [&](const Value& given, double otherwise) {
      return given ? reshape(ops::fitted(given, x, axes), {width})
                   : full({width}, otherwise, x.dtype());
    };
    return over_last(x, axes, [&](const Value& rows) {
      Sizes sizes = rows.sizes();
      sizes.resize(sizes.size() - axes.size());
      sizes.push_back(width);
      return reshape(make(ops::kLayerNorm, {reshape(rows, sizes), row(weight, 1), row(shift, 0)},
                          {{"epsilon", eps}}),
                     rows.sizes());
    });
  });
}

Value rms_norm(const Value& x, const Value& weight, std::optional<double> eps,
               const AxisRefs& axis) {
  return ops::written("rms_norm", {x, weight}, [&] {
    const Ints axes = normalized_axes(x, weight, axis);
    ops::expect_type_of({weight}, x);
    const double epsilon = eps.value_or(x.dtype() == DType::kF64 ? 0x1p-52 : 0x1p-23);
    return over_last(x, axes, [&](const Value& rows) {
      const Value factor = ops::inverse_rms(rows, ops::last_axes(rows, axes.size()), epsilon);
      const Value normal = cast(ops::widened(rows) * factor, x.dtype());
      return weight ? normal * ops::fitted(weight, x, axes) : normal;
    });
  });
}

Normalized batch_norm_with_statistics(const Value& x, const Value& running_mean,
                                      const Value& running_var, const Value& weight,
                                      const Value& bias, const BatchNormOptions& options) {
  return ops::written("batch_norm", {x, running_mean, running_var, weight, bias}, [&] {
    ops::expect_type_of({running_mean, running_var, weight, bias}, x);
    const Value& model = weight && ops::has_names(weight) ? weight : running_mean;
    // Only in a matrix is the last axis also the one that holds the channels by position.
    const std::int64_t channel = x.rank() <= 2 && ops::has_names(model)
                                     ? ops::axes_read_by(model, {0}, x)[0]
                                     : ops::axis_read_by(model, 0, x, 1);
    const auto vector = [&](const Value& given, double otherwise) {
      return given ? ops::fitted(given, x, {channel})
                   : full({x.size(channel)}, otherwise, x.dtype());
    };
    // Axis 1 is where `batch_norm_results` expects the channels.
    const Value batch = x.rank() == 1 ? expand_dims(ops::bare(x), 1) : ops::bare(x);
    const Values inputs{ops::move_axis(batch, channel, 1), vector(weight, 1), vector(bias, 0),
                        ops::fitted(running_mean, x, {channel}),
                        ops::fitted(running_var, x, {channel})};
    const Values results = ops::batch_norm_results(inputs, options);
    return Normalized{reshape(ops::move_axis(results[0], 1, channel), x.type().axes),
                      ops::named_like(options.training ? results[1] : inputs[3], running_mean),
                      ops::named_like(options.training ? results[2] : inputs[4], running_var)};
  });
}

Value batch_norm(const Value& x, const Value& running_mean, const Value& running_var,
                 const Value& weight, const Value& bias, const BatchNormOptions& options) {
  return batch_norm_with_statistics(x, running_mean, running_var, weight, bias, options).output;
}

Value dropout(const Value& x, double p, const std::optional<Operand>& key) {
  return ops::written("dropout", {x}, [&] {
    if (!is_float(x.dtype())) fail("it takes floats, not {}", x.dtype());
    if (!(p >= 0 && p <= 1)) fail("p must be from 0 to 1, not {}", p);
    if (p == 0) return x;
    const ops::Dropped dropped = ops::dropout(
        ops::bare(x), ops::scalar(DType::kF32, p), ops::scalar(x.dtype(), p < 1 ? 1 / (1 - p) : 0),
        key.value_or(0), key ? Operand(0) : ops::next_random_counter());
    return ops::named_like(dropped.result, x);
  });
}

}  // namespace spool
