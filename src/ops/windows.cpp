// Convolution and pooling. Users write them channels first; their nodes are channels last, between
// transpositions that the compiler cancels.
#include <algorithm>

#include "ops/backward_conv.hpp"
#include "ops/linear.hpp"
#include "ops/movement.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "primitives/window.hpp"

namespace spool {
namespace {

/// One number stands for all, and none for `fill`.
template <class T>
std::vector<T> for_each_axis(const std::vector<T>& given, std::size_t count, std::int64_t fill) {
  return given.size() > 1 ? given : std::vector<T>(count, given.empty() ? T(fill) : given[0]);
}

/// The padding before each spatial axis of x and then after each, and the attributes of the window.
std::pair<Sizes, Attributes> describe_window(const Value& x, const WindowOptions& window,
                                             Attributes attributes) {
  const std::size_t rank = x.rank() - 2;
  const Sizes both = for_each_axis(window.padding, rank, 0);
  Sizes pads;
  for (const Sizes& given : {window.pad_before, window.pad_after}) {
    const Sizes side = for_each_axis(given, rank, 0);
    for (const std::size_t count : {side.size(), both.size()}) {
      if (count != rank) fail("it needs {} pads on each side, not {}", rank, count);
    }
    for (std::size_t axis = 0; axis < rank; ++axis) pads.push_back(side[axis] + both[axis]);
  }
  attributes.set("strides", for_each_axis(window.stride, rank, 1));
  attributes.set("dilations", for_each_axis(window.dilation, rank, 1));
  return {std::move(pads), std::move(attributes)};
}

/// A tensor as a bare [batch, channel, space...], and the way back. All its other axes are the
/// batch.
class Image {
 public:
  /// Without a `channel`, that is the last axis outside the space, if there is one.
  Image(const Value& x, const Ints& space, std::optional<std::int64_t> channel = {})
      : names_(ops::names_of(x)) {
    if (space.empty() || space.size() > primitives::kMaxSpatialRank)
      fail("it takes [batch, channel] and 1 to 3 spatial axes, not {}", x.type());
    Ints inner = space;
    if (channel) inner.insert(inner.begin(), *channel);
    order_ = ops::other_axes(x, ops::positions(x, inner));
    order_.insert(order_.end(), inner.begin(), inner.end());

    value = transpose(ops::bare(x), order_);
    Sizes sizes = ops::with_rank(value, std::max(x.rank(), space.size() + 1)).sizes();
    batch_.assign(sizes.begin(), sizes.end() - std::ssize(space) - 1);
    sizes.erase(sizes.begin(), sizes.begin() + std::ssize(batch_));
    sizes.insert(sizes.begin(), product(batch_));
    value = named_after(reshape(value, sizes), x, form::kRearranged);
  }

  /// A result with the tensor's own axes. Its channels take the name, unless that is empty.
  Value restored(const Value& y, const std::string& channel = "") const {
    Sizes sizes = y.sizes();
    sizes.erase(sizes.begin(), sizes.end() - std::ssize(order_) + std::ssize(batch_));
    sizes.insert(sizes.begin(), batch_.begin(), batch_.end());
    Names names = names_;
    if (!channel.empty()) names[static_cast<std::size_t>(order_[batch_.size()])] = channel;
    return ops::named(transpose(reshape(y, sizes), ops::inverse(order_)), names);
  }

  Value value;

 private:
  Names names_;
  Ints order_;
  Sizes batch_;
};

/// x, as the weights of a convolution see it. Their axis `input` is over its channels.
Image image_for(const Value& weights, std::int64_t input, const Value& x, const AxisRefs& space,
                std::int64_t groups) {
  if (weights.rank() < 3 || weights.rank() > x.rank() + 1) {
    fail("the weights {} must have two axes and then one for each spatial axis of {}",
         weights.type(), x.type());
  }
  const std::size_t rank = weights.rank() - 2;
  const Names names = ops::names_of(weights);
  const Names spatial(names.begin() + 2, names.end());
  Ints axes;
  if (space.given || std::ranges::count(spatial, "") == 0) {
    axes = ops::positions(x, space.given ? space : spatial);
    if (axes.size() != rank) fail("the weights {} need {} spatial axes", weights.type(), rank);
  } else if (x.rank() > weights.rank()) {
    fail("the image {} has more axes than the weights {}", x.type(), weights.type());
  }
  const std::int64_t channel = ops::axis_read_by(
      weights, input, x,
      axes.empty() ? -static_cast<std::int64_t>(rank) - 1 : ops::other_axes(x, axes).back());
  if (input == 0 || groups == 1) ops::expect_equal(x, channel, weights, input);
  if (axes.empty()) {
    axes = ops::other_axes(x, {channel});
    axes.erase(axes.begin(), axes.end() - static_cast<std::ptrdiff_t>(rank));
  }
  return {x, axes, channel};
}

/// A windowed operation on a channels-first image, and further inputs that are ready.
Value windowed(const Op& op, const Value& x, const Values& others, const WindowOptions& window,
               const Attributes& own) {
  auto [pads, attributes] = describe_window(x, window, own);
  Values inputs{named_after(ops::channels_last(x), x, form::channels_last(x.rank()))};
  inputs.insert(inputs.end(), others.begin(), others.end());
  return ops::channels_first(make(op, inputs, std::move(attributes), std::move(pads)));
}

/// From [out, channel / groups, space...] to [space..., channel / groups, out].
Value kernel_first(const Value& weights) {
  return named_after(ops::move_axis(ops::channels_last(ops::bare(weights)), 0, -1), weights,
                     form::kRearranged);
}

const Op kConvWeightGrad{.name = "conv_weight_grad",
                         .primitive = &primitives::kConvWeightGrad,
                         .is_summed_in_f32 = true};

Values grad_of_conv(const Backward& b) {
  Values gradients(2);
  if (b.wanted[0]) {
    const Sizes image = b.input(0).sizes();
    gradients[0] =
        ops::convolve_backward(b.dy(), b.input(1), {}, b.node.attributes, b.node.arguments,
                               std::span(image).subspan(1, image.size() - 2));
  }
  if (b.wanted[1]) {
    Ints kernel;
    for (const std::int64_t axis : ops::all_axes(b.input(1).rank() - 2)) {
      kernel.push_back(b.input(1).size(axis).value());
    }
    gradients[1] = make(kConvWeightGrad, {b.input(0), b.dy()},
                        b.node.attributes.with("kernel", kernel), b.node.arguments);
  }
  return gradients;
}

const Op kPoolGrad{
    .name = "pool_grad", .primitive = &primitives::kPoolGrad, .is_summed_in_f32 = true};

const Op kPool{
    .name = "pool",
    .primitive = &primitives::kPool,
    .grad =
        [](const Backward& b) {
          return Values{make(kPoolGrad, {b.input(0), b.dy()}, b.node.attributes, b.node.arguments)};
        },
    .is_summed_in_f32 = true};

Value pool(const Value& x, const Ints& kernel, WindowOptions window, const char* pooling) {
  const Image image(
      x, window.axes.given ? ops::positions(x, window.axes) : ops::other_axes(x, {0, 1}));
  const Ints sizes = for_each_axis(kernel, image.value.rank() - 2, 0);
  if (window.stride.empty()) window.stride = sizes;
  return image.restored(
      windowed(kPool, image.value, {}, window, {{"kernel", sizes}, {"pooling", pooling}}));
}

}  // namespace

const Op ops::kConv{.name = "conv",
                    .primitive = &primitives::kConv,
                    .grad = grad_of_conv,
                    .is_summed_in_f32 = true};

Value conv(const Value& x, const Value& weight, const Value& bias, const WindowOptions& window,
           std::int64_t groups) {
  return ops::written("conv", {x, weight, bias}, [&] {
    ops::expect_type_of({weight, bias}, x);
    const Image image = image_for(weight, 1, x, window.axes, groups);
    Value y =
        windowed(ops::kConv, image.value, {kernel_first(weight)}, window, {{"groups", groups}});
    if (bias) y = ops::channels_first(ops::channels_last(y) + ops::fitted(bias, weight, {0}));
    return image.restored(y, ops::name_of(weight, 0));
  });
}

Value conv_transpose(const Value& x, const Value& weight, const Value& bias,
                     const WindowOptions& window, std::int64_t groups) {
  return ops::written("conv_transpose", {x, weight, bias}, [&] {
    ops::expect_type_of({weight, bias}, x);
    const Image image = image_for(weight, 0, x, window.axes, groups);
    const Value kernel = kernel_first(weight);
    const auto [pads, attributes] = describe_window(image.value, window, {{"groups", groups}});
    const std::size_t rank = weight.rank() - 2;
    const Ints& strides = attributes.integers("strides");
    const Ints& dilations = attributes.integers("dilations");
    for (const Ints& steps : {strides, dilations}) {
      if (steps.size() != rank || std::ranges::min(steps) < 1)
        fail("it needs {} strides and dilations, each at least 1", rank);
    }
    const Size& channels = weight.size(0);
    if (groups < 1 || surely_differ(channels / groups * groups, channels) ||
        surely_differ(channels, image.value.size(1))) {
      fail("the weights {} do not fit {} in {} groups", weight.type(), x.type(), groups);
    }
    Sizes space;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      space.push_back((image.value.sizes()[axis + 2] - 1) * strides[axis] +
                      (kernel.sizes()[axis] - 1) * dilations[axis] + 1 - pads[axis] -
                      pads[rank + axis]);
    }
    const Value y = ops::convolve_backward(ops::channels_last(image.value), kernel, ops::bare(bias),
                                           attributes, pads, space);
    return image.restored(ops::channels_first(y), ops::name_of(weight, 1));
  });
}

Value max_pool(const Value& x, const Ints& kernel_size, const WindowOptions& window) {
  return ops::written("max_pool", {x}, [&] { return pool(x, kernel_size, window, "max"); });
}

Value avg_pool(const Value& x, const Ints& kernel_size, const WindowOptions& window,
               bool count_include_pad) {
  return ops::written("avg_pool", {x}, [&] {
    return pool(x, kernel_size, window, count_include_pad ? "average" : "average_inside");
  });
}

}  // namespace spool
