#include "primitives/window.hpp"

namespace spool::primitives {
namespace {

/// Far above any real window, and low enough that kernels multiply these without overflow.
constexpr std::int64_t kMaxWindowSetting = std::int64_t{1} << 18;

const Ints& window_attribute(const Infer& op, std::string_view name, std::size_t rank) {
  const Ints& values = op.attributes.integers(name);
  if (values.size() != rank) fail("it needs {} {}, not {}", rank, name, values.size());
  for (const std::int64_t value : values) {
    if (value < 1 || value > kMaxWindowSetting) {
      fail("{} must be from 1 to {}, not {}", name, kMaxWindowSetting, value);
    }
  }
  return values;
}

}  // namespace

Sizes kernel_attribute(const Infer& op) {
  op.expect_rank(0, 3, kMaxSpatialRank + 2);
  const Ints& kernel = window_attribute(op, "kernel", op[0].rank() - 2);
  return {kernel.begin(), kernel.end()};
}

std::vector<Axis> infer_window(const Infer& op, const Sizes& kernel) {
  const std::size_t rank = kernel.size();
  op.expect_arguments(2 * rank);
  const Ints& strides = window_attribute(op, "strides", rank);
  const Ints& dilations = window_attribute(op, "dilations", rank);
  const std::vector<Axis> pads = op.argument_axes(0, 2 * rank);

  std::vector<Axis> axes{op[0].axes[0]};
  Type padded = op[0];
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (surely_less(kernel[axis], 1)) fail("the kernel is empty");
    Axis& image = padded.axes[axis + 1];
    image.size = pads[axis].size + image.size + pads[rank + axis].size;
    const Size reach = (kernel[axis] - 1) * dilations[axis] + 1;
    if (surely_less(image.size, reach)) {
      fail(
          "spatial axis {} of {} is {} with its padding, less than the window's {} (shown channels "
          "last)",
          axis, op.describe(0), image.size, reach);
    }
    axes.push_back({(image.size - reach) / strides[axis] + 1, image.name});
  }
  if (padded.is_static()) element_count(padded.shape());
  return axes;
}

Window::Window(const Attributes& attributes, std::span<const std::int64_t> arguments,
               const Shape& image, const Shape& kernel_sizes)
    : input(part(image, 1, image.size() - 1)),
      kernel(kernel_sizes),
      strides(attributes.integers("strides")),
      dilations(attributes.integers("dilations")),
      before(arguments.first(input.size())),
      after(arguments.last(input.size())) {}

std::optional<Shape> Window::source(const Shape& position, const Shape& tap) const {
  Shape place = position;
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const std::int64_t at = coordinate(axis, position[axis + 1], tap[axis]);
    if (at < 0 || at >= input[axis]) return std::nullopt;
    place[axis + 1] = at;
  }
  return place;
}

}  // namespace spool::primitives
