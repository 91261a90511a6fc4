// Convolution, channels last. The weights are [kernel..., input channel of the group, output].
// Padding is zeros, which meet the weights like any other element.
#include "primitives/product.hpp"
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

/// An image, as the taps of a window meet it.
class Patches {
 public:
  Patches(const Launch& launch, const Shape& kernel)
      : image_(launch.inputs[0]),
        window_(launch.attributes, launch.arguments, image_.shape(), kernel),
        groups_(launch.attributes.integer("groups")) {}

  /// Calls `meet(element, within, first, count)` for each channel under the tap when the window is
  /// at `pixel`. The channel is number `within` of its group, which has `count` of the `outputs`,
  /// from `first` on.
  template <class Meet>
  void under(const Shape& pixel, const Shape& tap, std::int64_t outputs, Meet meet) const {
    poll_cancel();
    const std::optional<Shape> source = window_.source(pixel, tap);
    const double* channels = source ? image_.from(*source) : nullptr;
    const std::int64_t depth = image_.shape().back() / groups_;
    const std::int64_t count = outputs / groups_;
    for (std::int64_t group = 0; group < groups_; ++group) {
      for (std::int64_t within = 0; within < depth; ++within)
        meet(source ? channels[group * depth + within] : 0, within, group * count, count);
    }
  }

 private:
  Widened<double> image_;
  Window window_;
  std::int64_t groups_;
};

std::span<double> run_of(std::span<double> sums, std::int64_t first, std::int64_t count) {
  return sums.subspan(static_cast<std::size_t>(first), static_cast<std::size_t>(count));
}

void run_conv(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  const auto weights = Widened<double>::weights_of(launch);
  const Shape kernel = part(weights.shape(), 0, weights.shape().size() - 2);
  const std::int64_t outputs = weights.shape().back();
  const Patches patches(launch, kernel);

  const auto add_row = [&](const Shape& pixel, std::span<double> sums) {
    if (launch.inputs[0].shape().back() == 0) return;  // The kernel may still be vast.
    for_each_position(kernel, [&](const Shape& tap) {
      const double* matrix = weights.from(append(tap, Shape{0, 0}));
      patches.under(pixel, tap, outputs, [&](double element, auto within, auto first, auto count) {
        add_scaled(run_of(sums, first, count), element, matrix + within * outputs + first);
      });
    });
  };
  store_rows<double>(launch, 2, launch.inputs[0].dtype, add_row);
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
  const TensorRef& result = launch.results[0];
  if (result.view.count() == 0) return;
  const Shape kernel = part(result.shape(), 0, result.rank() - 2);
  const Shape matrix = part(result.shape(), kernel.size(), result.rank());
  const std::int64_t outputs = matrix.back();
  const Patches patches(launch, kernel);
  const Widened<double> dy(launch.inputs[1]);

  for_each_position(kernel, [&](const Shape& tap) {
    std::vector<double> sums(affordable<double>(element_count(matrix)));
    for_each_position(with_last(dy.shape(), 1), [&](const Shape& pixel) {
      const double* row = dy.from(pixel);
      patches.under(pixel, tap, outputs, [&](double element, auto within, auto first, auto count) {
        add_scaled(run_of(sums, within * outputs + first, count), element, row + first);
      });
    });
    auto sum = sums.begin();
    for_each_position(matrix, [&](const Shape& at) { result.set_real(append(tap, at), *sum++); });
  });
}

}  // namespace

const Primitive kConv{"conv", "dilations epilogue groups packed strides", infer_conv, run_conv};
const Primitive kConvWeightGrad{"conv_weight_grad", "dilations groups kernel strides",
                                infer_conv_weight_grad, run_conv_weight_grad};

}  // namespace spool::primitives
