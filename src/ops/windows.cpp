// Convolution and pooling. Users write them channels first; their nodes are channels last, between
// transpositions that the compiler cancels.
#include "ops/movement.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "primitives/window.hpp"

namespace spool {
namespace {

template <class T>
std::vector<T> or_filled(const std::vector<T>& given, std::size_t count, std::int64_t fill) {
  return given.empty() ? std::vector<T>(count, fill) : given;
}

/// A windowed operation on a channels-first image, and further inputs that are ready.
Value windowed(const Op& op, const Value& x, const Values& others, const WindowOptions& window,
               Attributes attributes) {
  const std::size_t rank = x.rank() - 2;
  Sizes pads = SourceScope::check(op.name, [&] {
    if (x.rank() < 3 || rank > primitives::kMaxSpatialRank) {
      fail("it takes [batch, channel] and 1 to 3 spatial axes, not {}", x.type());
    }
    for (const Sizes& side : {window.pad_before, window.pad_after}) {
      if (!side.empty() && side.size() != rank)
        fail("it needs {} pads on each side, not {}", rank, side.size());
    }
    return or_filled(window.pad_before, rank, 0);
  });
  for (const Size& after : or_filled(window.pad_after, rank, 0)) pads.push_back(after);
  attributes.set("strides", or_filled(window.strides, rank, 1));
  attributes.set("dilations", or_filled(window.dilations, rank, 1));

  Values inputs{ops::channels_last(x).named(x.name())};
  inputs.insert(inputs.end(), others.begin(), others.end());
  return ops::channels_first(make(op, inputs, std::move(attributes), std::move(pads)));
}

/// The weights of the convolution that runs backward: mirrored, with each group's input and output
/// channels exchanged.
Value mirrored(Value weights, std::int64_t groups) {
  const std::size_t rank = weights.rank() - 2;
  for (const std::int64_t axis : ops::all_axes(rank)) weights = ops::reverse(weights, axis);
  Sizes sizes = weights.sizes();
  const Size inputs = sizes[rank];
  const Size outputs = sizes[rank + 1] / groups;
  sizes.back() = groups;
  sizes.push_back(outputs);
  Ints order = ops::all_axes(rank + 3);
  std::swap(order[rank], order[rank + 2]);
  const Value exchanged = transpose(reshape(weights, sizes), order);
  sizes.resize(rank);
  sizes.insert(sizes.end(), {outputs, inputs * groups});
  return reshape(exchanged, sizes);
}

/// Another convolution, of stride 1, over dy with its elements set `strides` apart.
Value input_gradient(const Backward& b) {
  const Value& x = b.input(0);
  const Attributes& attributes = b.node.attributes;
  const std::size_t rank = x.rank() - 2;
  Ints steps(x.rank(), 1);
  Sizes spread = b.dy().sizes();
  Sizes pads(2 * rank);
  Sizes surplus(rank);  // Where the forward padding was wider than the window.
  for (std::size_t axis = 0; axis < rank; ++axis) {
    steps[axis + 1] = attributes.integers("strides")[axis];
    spread[axis + 1] = (spread[axis + 1] - 1) * steps[axis + 1] + 1;
    const Size reach = (b.input(1).sizes()[axis] - 1) * attributes.integers("dilations")[axis];
    const Size& before = b.node.arguments[axis];
    pads[axis] = max(reach - before, 0);
    surplus[axis] = max(before - reach, 0);
    pads[rank + axis] = max(x.sizes()[axis + 1] + before - spread[axis + 1], 0);
  }
  Value dx = make(ops::kConv,
                  {ops::spread(b.dy(), Sizes(x.rank(), 0), steps, spread),
                   mirrored(b.input(1), attributes.integer("groups"))},
                  attributes.with("strides", Ints(rank, 1)), pads);
  for (const std::int64_t axis : ops::all_axes(rank)) {
    dx = slice(dx, axis + 1, surplus[static_cast<std::size_t>(axis)], x.size(axis + 1));
  }
  return dx;
}

const Op kConvWeightGrad{.name = "conv_weight_grad", .primitive = &primitives::kConvWeightGrad};

Values grad_of_conv(const Backward& b) {
  Values gradients(2);
  if (b.wanted[0]) gradients[0] = input_gradient(b);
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

const Op kPoolGrad{.name = "pool_grad", .primitive = &primitives::kPoolGrad};

const Op kPool{
    .name = "pool",
    .primitive = &primitives::kPool,
    .grad =
        [](const Backward& b) {
          return Values{make(kPoolGrad, {b.input(0), b.dy()}, b.node.attributes, b.node.arguments)};
        },
};

}  // namespace

const Op ops::kConv{.name = "conv", .primitive = &primitives::kConv, .grad = grad_of_conv};

Value conv(const Value& x, const Value& weights, const WindowOptions& window, std::int64_t groups) {
  const Value kernel_first = SourceScope::check("conv", [&] {
    if (weights.rank() != x.rank() || x.rank() < 3) {
      fail("the image {} and the weights {} must both have 3 to 5 axes", x.type(), weights.type());
    }
    return ops::move_axis(ops::channels_last(weights), 0, -1).named(weights.name());
  });
  return windowed(ops::kConv, x, {kernel_first}, window, {{"groups", groups}});
}

Value max_pool(const Value& x, const Ints& kernel, const WindowOptions& window) {
  return windowed(kPool, x, {}, window, {{"kernel", kernel}, {"pooling", "max"}});
}

Value average_pool(const Value& x, const Ints& kernel, const WindowOptions& window,
                   bool count_padding) {
  return windowed(kPool, x, {}, window,
                  {{"kernel", kernel}, {"pooling", count_padding ? "average" : "average_inside"}});
}

}  // namespace spool
