// Each phase of a stride meets only some of the taps, so it is a convolution of stride 1. In
// general, one convolution computes all the phases as its channels.
#include "ops/backward_conv.hpp"

#include <algorithm>

#include "ops/movement.hpp"
#include "ops/patches.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

/// Up to this many phases may each have a convolution, or be spelled out in zeros.
constexpr std::int64_t kFewPhases = 4;
/// With fewer channels, the phases need one another to fill a vector.
constexpr std::int64_t kManyChannels = 16;

/// The weights of the convolution that runs backward: mirrored, with each group's input and output
/// channels exchanged.
Value mirrored(Value weights, std::int64_t groups) {
  const std::size_t rank = weights.rank() - 2;
  for (const std::int64_t axis : ops::all_axes(rank)) weights = reverse(weights, axis);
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

/// `copies` of the channels, side by side.
Value repeat_channels(const Value& x, const Size& copies) {
  Sizes sizes = x.sizes();
  sizes.insert(sizes.end() - 1, copies);
  const Value repeated = broadcast_to(expand_dims(x, {-2}), sizes);
  sizes.pop_back();
  sizes.back() = copies * x.size(-1);
  return reshape(repeated, sizes);
}

/// Deals out the taps of one axis of mirrored weights to the `stride` phases of the result. Those
/// become the outer part of the last axis.
Value split_phases(const Value& weights, std::size_t axis, std::int64_t stride,
                   std::int64_t dilation) {
  Sizes sizes = weights.sizes();
  const Size span = (sizes[axis] - 1) * dilation + 1;
  const Size taps = (span + stride - 1) / stride;
  Sizes before(sizes.size(), 0);
  Ints steps(sizes.size(), 1);
  sizes[axis] = taps * stride;
  before[axis] = sizes[axis] - span;
  steps[axis] = dilation;
  const Value dense = ops::spread(weights, before, steps, sizes);

  sizes[axis] = taps;
  const auto phase = static_cast<std::int64_t>(axis) + 1;
  Sizes split = sizes;
  split.insert(split.begin() + phase, stride);
  sizes.back() = sizes.back() * stride;
  return reshape(ops::move_axis(reverse(reshape(dense, split), phase), phase, -2), sizes);
}

/// From [batch, space..., (phase along each axis, channel)] to [batch, (space, phase)..., channel].
Value interleave_phases(const Value& y, const Ints& strides, const Size& channels) {
  const std::int64_t rank = std::ssize(strides);
  Sizes split = y.sizes();
  Sizes merged = split;
  split.pop_back();
  Ints order{0};
  for (std::int64_t axis = 1; axis <= rank; ++axis) {
    split.emplace_back(strides[static_cast<std::size_t>(axis - 1)]);
    merged[static_cast<std::size_t>(axis)] = y.size(axis) * split.back();
    order.insert(order.end(), {axis, rank + axis});
  }
  split.push_back(channels);
  merged.back() = channels;
  order.push_back(2 * rank + 1);
  return merged == y.sizes() ? y : reshape(transpose(reshape(y, split), order), merged);
}

/// The image with its pixels `strides` apart, and zeros after each. It is at least `least` large.
Value spaced_out(const Value& image, const Ints& strides, const Sizes& least) {
  Sizes sizes = image.sizes();
  Ints steps(sizes.size(), 1);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    steps[axis + 1] = strides[axis];
    sizes[axis + 1] = max(sizes[axis + 1] * strides[axis], least[axis]);
  }
  return spread(image, Sizes(sizes.size(), 0), steps, sizes);
}

Value cropped(Value image, std::span<const Size> starts, std::span<const Size> space) {
  for (std::size_t axis = 0; axis < space.size(); ++axis)
    image = narrow(image, static_cast<std::int64_t>(axis) + 1, starts[axis], space[axis]);
  return image;
}

Value unstrided(const Value& x, const Value& weights, const Ints& dilations, std::int64_t groups,
                const Sizes& pads) {
  const Ints strides(dilations.size(), 1);
  return make(kConv, {x, weights},
              {{"strides", strides}, {"dilations", dilations}, {"groups", groups}}, pads);
}

/// As `unstrided`, where along each axis the phases from `fuller[axis]` on have zeros for their
/// first tap. Each phase leaves those out.
Value phase_by_phase(const Value& x, const Value& weights, const Ints& dilations, const Sizes& pads,
                     const Ints& strides, const Ints& fuller) {
  const std::size_t rank = strides.size();
  const Value whole = padded(x, pads);
  const Size channels = weights.size(-1) / element_count(Shape(strides));
  Values phases;
  for_each_position(Shape(strides), [&](const Shape& phase) {
    Value image = whole;
    Value taps = narrow(weights, -1, channels * std::ssize(phases), channels);
    for (std::int64_t axis = 0; std::cmp_less(axis, rank); ++axis) {
      if (phase.begin()[axis] < fuller.begin()[axis]) continue;
      taps = narrow(taps, axis, 1, taps.size(axis) - 1);
      image = narrow(image, axis + 1, 1, image.size(axis + 1) - 1);
    }
    phases.push_back(unstrided(image, taps, dilations, 1, Sizes(2 * rank, 0)));
  });
  return concatenate(phases, -1);
}

Value in_phases(Value x, Value weights, const Value& bias, const Attributes& attributes,
                std::span<const Size> before, std::span<const Size> space) {
  const std::size_t rank = space.size();
  const Ints& strides = attributes.integers("strides");
  Ints dilations = attributes.integers("dilations");
  std::int64_t groups = attributes.integer("groups");
  const Size channels = weights.size(-1);
  Size phases = 1;
  Sizes pads(2 * rank);
  Sizes starts(rank);
  Ints fuller = strides;
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t stride = strides[axis];
    const Size span = (weights.sizes()[axis] - 1) * dilations[axis] + 1;
    if (span.is_constant() && span.value() > stride) fuller[axis] = (span.value() - 1) % stride + 1;
    if (stride > 1)
      weights = split_phases(weights, axis, stride, std::exchange(dilations[axis], 1));
    phases = phases * stride;
    const Size reach = (weights.sizes()[axis] - 1) * dilations[axis];
    const Size skipped = min(before[axis] / stride, reach);
    const Size end = (before[axis] + space[axis] + stride - 1) / stride;
    pads[axis] = reach - skipped;
    pads[rank + axis] = max(end - x.sizes()[axis + 1], 0);
    starts[axis] = before[axis] - skipped * stride;
  }
  if (groups > 1 && phases != 1) {  // Each phase has groups of its own, so depthwise stays so.
    x = repeat_channels(x, phases);
    groups = (phases * groups).value();
  }

  const bool go_apart = fuller != strides && groups == 1 && phases.value() <= kFewPhases &&
                        surely_at_most(kManyChannels, channels);
  Value y = go_apart ? phase_by_phase(x, weights, dilations, pads, strides, fuller)
                     : unstrided(x, weights, dilations, groups, pads);
  if (bias) y = y + repeat_channels(broadcast_to(bias, {channels}), phases);
  return cropped(interleave_phases(y, strides, channels), starts, space);
}

}  // namespace

Value convolve_backward(const Value& x, const Value& weights, const Value& bias,
                        const Attributes& attributes, std::span<const Size> before,
                        std::span<const Size> space) {
  const std::size_t rank = space.size();
  const Ints& strides = attributes.integers("strides");
  const std::int64_t groups = attributes.integer("groups");
  const Value mirror = mirrored(weights, groups);
  const Size phases = product(Sizes(strides.begin(), strides.end()));
  const Sizes none(2 * rank, 0);

  // Of a lone tap, only the first phase has any.
  if (phases != 1 && mirror.type().count() == mirror.size(-2) * mirror.size(-1)) {
    Sizes ends;
    for (std::size_t axis = 0; axis < rank; ++axis) ends.push_back(before[axis] + space[axis]);
    const Value y = unstrided(x, mirror, Ints(rank, 1), groups, none);
    const Value spaced = cropped(spaced_out(y, strides, ends), before, space);
    return bias ? spaced + bias : spaced;
  }
  // A depthwise convolution has so few products that those with zeros cost less than the copies
  // that deal out the phases.
  if (phases != 1 && phases.value() <= kFewPhases && groups > 1 && mirror.size(-2) == 1) {
    return in_phases(spaced_out(x, strides, none), mirror, bias,
                     attributes.with("strides", Ints(rank, 1)), before, space);
  }
  return in_phases(x, mirror, bias, attributes, before, space);
}

}  // namespace spool::ops
