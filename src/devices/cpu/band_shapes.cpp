#include "devices/cpu/band_shapes.hpp"

#include "devices/cpu/squares.hpp"
#include "primitives/fused.hpp"

namespace spool::cpu {
namespace {

using primitives::Window;

bool is(const RunLaunch& launch, const Primitive& primitive) {
  return launch.kernel->primitive == &primitive;
}

std::optional<Window> window_of(const RunLaunch& launch) {
  const Attributes& attributes = launch.kernel->attributes;
  const Shape& image = launch.inputs[0].view.sizes;
  if (is(launch, primitives::kPool))
    return Window(attributes, launch.arguments, image, Shape(attributes.integers("kernel")));
  if (!is(launch, primitives::kConv)) return std::nullopt;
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

}  // namespace

bool can_cut(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Slot& result = slots[launch.results[0]];
  // A tensor that is updated in place should stay so.
  const auto suits = [&](const SlotView& input) {
    return slots[input.slot].dtype == DType::kF32 && input.view.count() > 0 &&
           slots[input.slot].role != Slot::Role::kLastInput;
  };
  if (launch.results.size() != 1 || result.dtype != DType::kF32 || result.shape.size() < 3 ||
      result.bytes() == 0 || !std::ranges::all_of(launch.inputs, suits)) {
    return false;
  }
  if (const Expression* expression = primitives::expression_of(*launch.kernel)) {
    if (std::ranges::count(expression->steps, ScalarOp::kIndex, &Step::op) > 0) return false;
  }
  const Attributes& attributes = launch.kernel->attributes;
  if (const std::optional<Window> window = window_of(launch)) {
    // Winograd's method is chosen by the size of the image, and rounds in its own way.
    const bool may_be_winograd =
        is(launch, primitives::kConv) && attributes.integer("groups") == 1 &&
        Squares::suit(*window, launch.inputs[0].view.sizes.back(), result.shape.back());
    const bool has_fast_path = !attributes.has("packed") || attributes.integer("groups") == 1;
    return !may_be_winograd && has_fast_path &&
           std::max(window->before[0], window->after[0]) < span_of(*window);
  }
  if (is(launch, primitives::kMatmul)) {
    return launch.inputs[0].view.strides.back() == 1 &&
           (attributes.has("packed") || launch.inputs[1].view.rank() == 2);
  }
  return is(launch, primitives::kMap) || is(launch, primitives::kNormalize) ||
         is(launch, primitives::kSoftmax);
}

bool is_shared(const RunLaunch& launch, std::size_t input) {
  if (is(launch, primitives::kNormalize)) return input > 0;
  return input == 1 && (is(launch, primitives::kConv) || is(launch, primitives::kMatmul));
}

RunLaunch cut(const RunLaunch& launch, const Shape& result, const Band& band) {
  RunLaunch piece = launch;
  if (is(launch, primitives::kMap)) {
    piece.arguments[0] = band.images.size();
    piece.arguments[1] = band.rows.size();
  }
  for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
    if (is_shared(launch, input)) continue;
    View& view = piece.inputs[input].view;
    narrow(view, result.size(), 0, band.images);
    if (band.rows.size() == result[1]) continue;
    Range rows = band.rows;
    if (const std::optional<Window> window = input == 0 ? window_of(launch) : std::nullopt) {
      const Range padded{window->coordinate(0, rows.begin, 0),
                         window->coordinate(0, rows.end - 1, 0) + span_of(*window)};
      rows = {std::max<std::int64_t>(padded.begin, 0), std::min(padded.end, window->input[0])};
      piece.arguments[0] = rows.begin - padded.begin;
      piece.arguments[window->kernel.size()] = padded.end - rows.end;
    }
    narrow(view, result.size(), 1, rows);
  }
  return piece;
}

Range rows_of(const View& view, const Shape& slot) {
  const std::int64_t first = position_at(view.offset, slot)[1];
  return {first, first + view.sizes[1]};
}

}  // namespace spool::cpu
