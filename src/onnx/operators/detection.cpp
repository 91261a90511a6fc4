#include <limits>
#include <numeric>

#include "graph/trace.hpp"
#include "onnx/operators/families.hpp"
#include "onnx/operators/interpolation.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// One axis of a region is read at [bin, sample of that bin].
using ReadAxis =
    std::function<Taps(const Value& start, const Value& end, const Size& size, std::int64_t bins)>;

/// Pools regions of input 0. `corners` are [region, (x1, y1, x2, y2)], and `images` say which image
/// each is in. It takes one region at a time, because the samples of a large one are many.
Value pool_regions(const Call& c, const Value& corners, const Value& images, const Ints& bins,
                   bool is_max, const ReadAxis& read_axis) {
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1)
    fail("it needs a height and a width of 1 or more");
  const Value x = ops::widened(ops::channels_last(of_rank(c[0], 4)));
  const Pixels pixels(x);
  const Value checked = ops::checked_indices(reshape(images, {corners.size(0)}), x.size(0));

  const auto pool = [&](const Value& region, const Values& /*carried*/) {
    const Value box = take(corners, region, 0);
    const auto corner = [&](std::int64_t i) { return reshape(ops::narrow(box, 0, i, 1), {}); };
    Taps rows = read_axis(corner(1), corner(3), x.size(1), bins[0]);
    for (Tap& tap : rows) {
      for (Value* member : {&tap.index, &tap.weight, &tap.is_read}) {
        if (*member) *member = expand_dims(*member, {-2, -1});
      }
    }
    const std::vector<Taps> taps{
        {{take(checked, region, 0)}}, rows, read_axis(corner(0), corner(2), x.size(2), bins[1])};
    if (!is_max) return Values{mean(pixels.interpolate(taps), Ints{1, 3})};
    // ONNX takes the greatest of the weighted pixels, not of their sums.
    const Values terms = pixels.weighted(taps);
    return Values{
        amax(std::accumulate(terms.begin() + 1, terms.end(), terms[0], maximum), Ints{1, 3})};
  };
  return ops::channels_first(cast(ops::iterate(corners.size(0), {}, pool)[0], c[0].dtype()));
}

/// Input 1, which must have a row of this length for each region.
Value regions(const Call& c, std::int64_t length) {
  return ops::widened(of_sizes(c[1], {c[1].size(0), length}));
}

/// 0, 1, ..., count - 1 as a column.
Value column(std::int64_t count, DType dtype) {
  return expand_dims(ops::indices_up_to(count, dtype), {1});
}

Replacement convert_roi_align(Call& c) {
  const bool is_max = c.choice("mode", {"avg", "max"}) == "max";
  const bool half_pixel =
      c.opset >= 16 && c.choice("coordinate_transformation_mode",
                                {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const std::int64_t ratio = c.integer("sampling_ratio", 0);
  if (ratio < 0) fail("sampling_ratio must not be negative, as {} is", ratio);

  const auto read_axis = [&](const Value& start, const Value& end, const Size& size,
                             std::int64_t bins) {
    const DType dtype = start.dtype();
    const Value bin = (half_pixel ? end - start : maximum(end - start, 1)) / bins;
    const Size samples =
        ratio > 0 ? ratio : Trace::measure(ops::cast_saturating(ceil(bin), DType::kI64));
    const Size count = max(samples, 1);
    const Value at = start + column(bins, dtype) * bin +
                     (ops::indices_up_to(count, dtype) + 0.5) * bin / to_value(count, dtype);
    // Up to one pixel outside the image, a sample moves to its edge.
    const Value is_read = logical_and(is_within(at + 1, size + 2), greater(to_value(samples), 0));
    const Value inside = clip(at, 0, to_value(size - 1, dtype));
    const Value below = floor(inside);
    return Taps{{clamped_index(below, size), 1 - (inside - below), is_read},
                {clamped_index(below + 1, size), inside - below, is_read}};
  };
  const Value corners = regions(c, 4) * c.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0.0);
  return pool_regions(c, corners, c[2],
                      {c.integer("output_height", 1), c.integer("output_width", 1)}, is_max,
                      read_axis);
}

Replacement convert_max_roi_pool(Call& c) {
  const auto read_axis = [](const Value& start, const Value& end, const Size& size,
                            std::int64_t bins) {
    const DType dtype = start.dtype();
    const Value bin = maximum(end - start + 1, 1) / bins;
    const Value length = to_value(size, dtype);
    const Value first = clip(floor(column(bins, dtype) * bin) + start, 0, length);
    const Value limit = clip(ceil((column(bins, dtype) + 1) * bin) + start, 0, length);
    // A shorter bin reads its last pixel again.
    const Size longest = max(Trace::measure(cast(amax(limit - first), DType::kI64)), 1);
    const Value at = minimum(first + ops::indices_up_to(longest, dtype), limit - 1);
    return Taps{{clamped_index(at, size), {}, less(first, limit)}};
  };
  const Value given = regions(c, 5);
  const Value scaled = ops::narrow(given, 1, 1, 4) * c.real("spatial_scale", 1);
  const Value corners = where(less(scaled, 0), ceil(scaled - 0.5), floor(scaled + 0.5));
  return pool_regions(c, corners, cast(ops::narrow(given, 1, 0, 1), DType::kI64),
                      c.get<Ints>("pooled_shape"), true, read_axis);
}

Replacement convert_non_max_suppression(Call& c) {
  const Value scores = of_rank(c[1], 3);
  const Value given = of_sizes(c[0], {scores.size(0), scores.size(2), 4});
  const Value a = ops::narrow(given, 2, 0, 2);
  const Value b = ops::narrow(given, 2, 2, 2);
  const Value boxes = concatenate(c.flag("center_point_box") ? Values{a - b / 2, a + b / 2}
                                                             : Values{minimum(a, b), maximum(a, b)},
                                  2);

  // Few boxes pass the threshold, so only as many are sorted as do in the fullest class.
  Value passes = full(Type::with_sizes(DType::kBool, scores.sizes()), 1);
  Size count = scores.size(2);
  if (c.has_input(4)) {
    passes = greater(scores, lone_element(c[4]));
    count = max(Trace::measure(amax(sum(cast(passes, DType::kI32), Ints{2}))), 0);
  }
  const double infinity = std::numeric_limits<double>::infinity();
  const Value order = ops::sorted_positions(where(passes, scores, -infinity), 2, count, true);
  const Value kept = ops::true_positions(ops::suppress(
      ops::take_at(boxes, expand_dims(order, {-1}), 1), ops::take_along(passes, order, 2),
      c.has_input(3) ? lone_element(c[3]) : ops::scalar(boxes.dtype(), 0),
      c.has_input(2) ? min(max(c.size(2), 0), count) : 0));
  const Values places = ops::coordinates(kept, order.sizes());
  return stack({places[0], places[1], take(order, kept)}, 1);
}

constexpr Operator kDetectionOperators[] = {
    {"MaxRoiPool", convert_max_roi_pool},
    {"NonMaxSuppression", convert_non_max_suppression},
    {"RoiAlign", convert_roi_align},
};

}  // namespace

const Family kDetectionFamily{"Detection", kDetectionOperators};

}  // namespace spool::onnx
