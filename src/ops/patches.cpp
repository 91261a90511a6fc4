#include "ops/patches.hpp"

#include "core/size.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"
#include "primitives/window.hpp"

namespace spool::ops {
namespace {

/// The arguments are the kernel's sizes.
Types infer_patches(const Infer& op) {
  const Sizes kernel(op.arguments.begin(), op.arguments.end());
  const Sizes no_pads(2 * kernel.size(), 0);
  Type result{op[0].dtype,
              primitives::infer_window({op.attributes, op.inputs, no_pads, op.input_name}, kernel)};
  for (const Size& taps : kernel) result.axes.push_back({taps});
  result.axes.push_back(op[0].axes.back());
  return {result};
}

std::optional<SymbolicView> view_patches(const Node& node, const SymbolicView& from) {
  SymbolicView view{from.offset, node.types[0].sizes(), {from.strides[0]}};
  for (const char* name : {"strides", "dilations"}) {
    const Ints& steps = node.attributes.integers(name);
    for (std::size_t axis = 0; axis < steps.size(); ++axis)
      view.strides.push_back(from.strides[axis + 1] * steps[axis]);
  }
  view.strides.push_back(from.strides.back());
  return view;
}

Values grad_of_patches(const Backward& b) {
  const Value& image = b.input(0);
  Sizes plane = image.sizes();
  plane.front() = plane.back() = 1;
  const Size pixels = product(plane);
  const Value places = flatten(remake(b.node, {reshape(indices_up_to(pixels), plane)}));
  const Value shares = reshape(b.dy(), {image.size(0), places.size(0), image.size(-1)});
  const Value none = zeros({image.size(0), pixels, image.size(-1)}, shares.dtype());
  return {reshape(put(none, places, shares, 1, "sum"), image.sizes())};
}

const Op kPatches{
    .name = "patches", .infer = infer_patches, .view = view_patches, .grad = grad_of_patches};

}  // namespace

Value padded(const Value& image, const Sizes& pads, const Value& outside) {
  const std::size_t rank = pads.size() / 2;
  Sizes before(image.rank(), 0);
  Sizes sizes = image.sizes();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    before[axis + 1] = pads[axis];
    sizes[axis + 1] = pads[axis] + sizes[axis + 1] + pads[rank + axis];
  }
  if (sizes == image.sizes()) return image;
  const Ints steps(image.rank(), 1);
  if (const std::optional<Scalar> known = outside ? filling(outside) : Scalar())
    return spread(image, before, steps, sizes, known->to_double(image.dtype()));
  return spread(image - outside, before, steps, sizes) + outside;  // Integers wrap, and back.
}

Sliding Sliding::of(const Node& conv) {
  Sizes kernel = conv.inputs[1].sizes();
  kernel.resize(kernel.size() - 2);
  return {kernel, conv.attributes.integers("strides"), conv.attributes.integers("dilations"),
          conv.arguments};
}

Value patches(const Value& image, const Sliding& window, const Value& outside) {
  const std::size_t rank = window.kernel.size();
  if (image.rank() != rank + 2 || window.strides.size() != rank ||
      window.dilations.size() != rank || window.pads.size() != 2 * rank) {
    fail("it needs a kernel size, a stride, a dilation and two pads for each spatial axis of {}",
         image.type());
  }
  Value whole = padded(image, window.pads, outside);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    whole = require_at_most(whole, (window.kernel[axis] - 1) * window.dilations[axis] + 1,
                            whole.sizes()[axis + 1],
                            "the image with its padding is less than the window");
  }
  return make(kPatches, {whole}, {{"strides", window.strides}, {"dilations", window.dilations}},
              window.kernel);
}

}  // namespace spool::ops
