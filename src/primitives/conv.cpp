// Convolution, channels last. The weights are [kernel..., input channel of the group, output].
// Padding is zeros, which meet the weights like any other element.
#include "primitives/map.hpp"
#include "primitives/matmul.hpp"
#include "primitives/window.hpp"

namespace spool::primitives {
namespace {

/// The channels in one group.
Size per_group(const Infer& op, const Size& channels, std::string_view what) {
  const std::int64_t groups = op.attributes.integer("groups");
  if (groups < 1) fail("there must be at least one group, not {}", groups);
  if (surely_differ(channels / groups * groups, channels)) {
    fail("{} {} channels do not divide into {} groups", channels, what, groups);
  }
  return channels / groups;
}

Types infer_conv(const Infer& op) {
  op.expect_inputs(2, Infer::kAny);
  op.expect_floats(2);
  op.expect_rank(0, 3, kMaxSpatialRank + 2);
  op.expect_rank(1, op[0].rank() + (op.attributes.has("packed") ? 1 : 0));
  const Type weights = unpacked_type(op, 1);
  per_group(op, weights.size(-1), "output");
  const Size channels = weights.size(-2) * op.attributes.integer("groups");
  if (surely_differ(op[0].size(-1), channels)) {
    fail("{} has {} channels, but the weights take {} (shown channels last)", op.describe(0),
         op[0].size(-1), channels);
  }

  Sizes kernel = weights.sizes();
  kernel.resize(kernel.size() - 2);
  Type product{op[0].dtype, infer_window(op, kernel)};
  product.axes.push_back(weights.axes.back());
  return infer_epilogue(op, product, 2);
}

/// The input channel that meets channel `within` of the weights, for one output channel.
std::int64_t input_channel(const Launch& launch, std::int64_t outputs, std::int64_t output,
                           std::int64_t within) {
  const std::int64_t groups = launch.attributes.integer("groups");
  return output / (outputs / groups) * (launch.inputs[0].shape().back() / groups) + within;
}

void run_conv(const Launch& launch) {
  const TensorRef& x = launch.inputs[0];
  const TensorRef& weights = launch.inputs[1];
  const bool packed = launch.attributes.has("packed");
  const Shape kernel = part(weights.shape(), packed ? 1 : 0, weights.rank() - 2);
  const Window window(launch.attributes, launch.arguments, x.shape(), kernel);
  const std::int64_t outputs = launch.results[0].shape().back();

  store_product(launch, 2, [&](const Shape& position) {
    const std::int64_t output = position.back();
    const std::int64_t first = input_channel(launch, outputs, output, 0);
    double total = 0;
    for_each_position(kernel, [&](const Shape& tap) {
      const std::optional<Shape> source = window.source(position, tap);
      for (std::int64_t within = 0; within < weights.size(weights.rank() - 2); ++within) {
        const double element = source ? x.real(with_last(*source, first + within)) : 0;
        total += element * weight_at(weights, packed, append(tap, Shape{within, output})).real();
      }
    });
    return Scalar::of(x.dtype, total);
  });
}

/// (x, dy) -> the gradient of the weights.
Types infer_conv_weight_grad(const Infer& op) {
  op.expect_inputs(2);
  op.expect_floats(2);
  const Sizes kernel = kernel_attribute(op);
  std::vector<Axis> output = infer_window(op, kernel);
  output.push_back(op[{1, -1}]);
  op.expect_sizes(1, output);
  per_group(op, output.back().size, "output");

  Type result = Type::with_sizes(op[0].dtype, kernel);
  result.axes.push_back({per_group(op, op[0].size(-1), "input")});
  result.axes.push_back(output.back());
  return {result};
}

void run_conv_weight_grad(const Launch& launch) {
  const TensorRef& x = launch.inputs[0];
  const TensorRef& dy = launch.inputs[1];
  const TensorRef& result = launch.results[0];
  const std::size_t rank = x.rank() - 2;
  const Window window(launch.attributes, launch.arguments, x.shape(),
                      part(result.shape(), 0, rank));

  for_each_position(result.shape(), [&](const Shape& weight) {
    const std::int64_t output = weight.back();
    const std::int64_t channel = input_channel(launch, dy.shape().back(), output, weight[rank]);
    double total = 0;
    for_each_position(with_last(dy.shape(), 1), [&](const Shape& pixel) {
      const std::optional<Shape> source = window.source(with_last(pixel, channel), weight);
      total += (source ? x.real(*source) : 0) * dy.real(with_last(pixel, output));
    });
    result.set_real(weight, total);
  });
}

}  // namespace

const Primitive kConv{"conv", "dilations epilogue groups packed strides", infer_conv, run_conv};
const Primitive kConvWeightGrad{"conv_weight_grad", "dilations groups kernel strides",
                                infer_conv_weight_grad, run_conv_weight_grad};

}  // namespace spool::primitives
