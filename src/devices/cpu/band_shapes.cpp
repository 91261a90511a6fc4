#include "devices/cpu/band_shapes.hpp"

#include "core/memory.hpp"
#include "devices/cpu/squares.hpp"
#include "primitives/fused.hpp"
#include "primitives/map.hpp"

namespace spool::cpu {
namespace {

using primitives::Window;

/// A sum goes in groups if an operand has this many floats, and a group has this many pixels.
constexpr std::int64_t kLargeSum = 1 << 18;
constexpr std::int64_t kPixelsInAGroup = 256;

bool is(const RunLaunch& launch, const Primitive& primitive) {
  return launch.kernel->primitive == &primitive;
}

std::optional<Window> window_of(const RunLaunch& launch) {
  const bool has_kernel = is(launch, primitives::kPool) || is(launch, primitives::kConvWeightGrad);
  if (!has_kernel && !is(launch, primitives::kConv)) return std::nullopt;
  const Attributes& attributes = launch.kernel->attributes;
  const Shape& image = launch.inputs[0].view.sizes;
  if (has_kernel)
    return Window(attributes, launch.arguments, image, Shape(attributes.integers("kernel")));
  const Shape& weights = launch.inputs[1].view.sizes;
  return Window(attributes, launch.arguments, image,
                part(weights, attributes.has("packed") ? 1 : 0, weights.size() - 2));
}

std::int64_t span_of(const Window& window) {
  return (window.kernel[0] - 1) * window.dilations[0] + 1;
}

/// For a view that broadcasts to a tensor of this rank.
void narrow(View& view, std::size_t rank, std::size_t axis, Range range) {
  if (axis + view.rank() < rank) return;
  axis -= rank - view.rank();
  if (view.sizes[axis] == 1) return;
  view.offset += range.begin * view.strides[axis];
  view.sizes[axis] = range.size();
}

/// Whether all its tensors are f32 and have elements, and it does not ask where it is.
bool is_plain(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const auto holds_floats = [&](std::size_t slot) {
    return slots[slot].dtype == DType::kF32 && slots[slot].bytes() > 0;
  };
  const auto reads_floats = [&](const SlotView& input) {
    return holds_floats(input.slot) && input.view.count() > 0;
  };
  const Expression* expression = primitives::expression_of(*launch.kernel);
  return std::ranges::all_of(launch.results, holds_floats) &&
         std::ranges::all_of(launch.inputs, reads_floats) &&
         (expression == nullptr ||
          std::ranges::count(expression->steps, ScalarOp::kIndex, &Step::op) == 0);
}

/// Without the repeats of a broadcast.
std::int64_t stored_count(const View& view) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < view.rank(); ++axis)
    count *= view.strides[axis] != 0 ? view.sizes[axis] : 1;
  return count;
}

/// Winograd's method is chosen by the size of the batch, and rounds in its own way.
bool may_be_winograd(const RunLaunch& launch, const Window& window, const Shape& extent) {
  return !is(launch, primitives::kPool) && launch.kernel->attributes.integer("groups") == 1 &&
         Squares::suit(window, launch.inputs[0].view.sizes.back(), extent.back());
}

}  // namespace

Cut finest_cut(const RunLaunch& launch, const std::vector<Slot>& slots) {
  if (groups_of_sum(launch, slots) > 0) return Cut::kImages;
  const Shape& result = slots[launch.results[0]].shape;
  // A tensor that is updated in place should stay so.
  const auto is_updated = [&](const SlotView& input) {
    return slots[input.slot].role == Slot::Role::kLastInput &&
           input.view.count() == element_count(result);
  };
  if (launch.results.size() != 1 || result.size() < 3 || !is_plain(launch, slots) ||
      is(launch, primitives::kConvWeightGrad) || std::ranges::any_of(launch.inputs, is_updated)) {
    return Cut::kNone;
  }
  if (is(launch, primitives::kPad) || is(launch, primitives::kPoolGrad))
    return launch.inputs[0].view.sizes[0] == result[0] ? Cut::kImages : Cut::kNone;

  const Attributes& attributes = launch.kernel->attributes;
  bool has_rows = is(launch, primitives::kMap) || is(launch, primitives::kNormalize) ||
                  is(launch, primitives::kSoftmax);
  if (const std::optional<Window> window = window_of(launch)) {
    const bool has_fast_path = !attributes.has("packed") || attributes.integer("groups") == 1;
    has_rows = !may_be_winograd(launch, *window, result) && has_fast_path &&
               std::max(window->before[0], window->after[0]) < span_of(*window);
  } else if (is(launch, primitives::kMatmul)) {
    has_rows = launch.inputs[0].view.strides.back() == 1 &&
               (attributes.has("packed") || launch.inputs[1].view.rank() == 2);
  }
  return has_rows ? Cut::kRows : Cut::kNone;
}

std::int64_t groups_of_sum(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const bool is_reduction = is(launch, primitives::kReduce);
  if (!is_reduction && !is(launch, primitives::kConvWeightGrad)) return 0;
  const Shape extent = extent_of(launch, slots);
  const Shape& result = slots[launch.results[0]].shape;
  if (extent.size() < 3 || element_count(extent) == 0 || !is_plain(launch, slots)) return 0;
  const std::optional<Window> window = window_of(launch);
  if (window ? may_be_winograd(launch, *window, extent)
             : result[0] > 1 || launch.kernel->attributes.text("fold") != "sum") {
    return 0;
  }
  const Shape& image = is_reduction ? extent : launch.inputs[0].view.sizes;
  std::int64_t floats = 0;
  for (const SlotView& input : launch.inputs) floats = std::max(floats, stored_count(input.view));
  const std::int64_t pixels = element_count(image) / image[0] / image.back();
  const std::int64_t groups = image[0] / ceil_div(kPixelsInAGroup, pixels);
  // The groups' sums must stay small beside the operands.
  const bool pays =
      floats >= kLargeSum && groups > 1 && element_count(result) <= floats / groups / 4;
  return pays && groups <= kMostBands ? groups : 0;
}

Shape extent_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  if (is(launch, primitives::kReduce))
    return primitives::domain_of(launch.kernel->attributes, launch.arguments);
  return is(launch, primitives::kConvWeightGrad) ? launch.inputs[1].view.sizes
                                                 : slots[launch.results[0]].shape;
}

bool is_shared(const RunLaunch& launch, std::size_t input) {
  if (is(launch, primitives::kNormalize)) return input > 0;
  return input == 1 && (is(launch, primitives::kConv) || is(launch, primitives::kMatmul));
}

RunLaunch cut(const RunLaunch& launch, const Shape& extent, const Band& band) {
  RunLaunch piece = launch;
  if (is(launch, primitives::kPad)) piece.arguments[extent.size()] = band.images.size();
  if (is(launch, primitives::kMap) || is(launch, primitives::kReduce)) {
    piece.arguments[0] = band.images.size();
    piece.arguments[1] = band.rows.size();
  }
  for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
    if (is_shared(launch, input)) continue;
    View& view = piece.inputs[input].view;
    narrow(view, extent.size(), 0, band.images);
    if (band.rows.size() == extent[1]) continue;
    Range rows = band.rows;
    if (const std::optional<Window> window = input == 0 ? window_of(launch) : std::nullopt) {
      const Range padded{window->coordinate(0, rows.begin, 0),
                         window->coordinate(0, rows.end - 1, 0) + span_of(*window)};
      rows = {std::max<std::int64_t>(padded.begin, 0), std::min(padded.end, window->input[0])};
      piece.arguments[0] = rows.begin - padded.begin;
      piece.arguments[window->kernel.size()] = padded.end - rows.end;
    }
    narrow(view, extent.size(), 1, rows);
  }
  return piece;
}

Range rows_of(const View& view, const Shape& slot) {
  const std::int64_t first = position_at(view.offset, slot)[1];
  return {first, first + view.sizes[1]};
}

}  // namespace spool::cpu
