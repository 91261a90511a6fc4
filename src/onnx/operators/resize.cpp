#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/evaluate.hpp"
#include "onnx/operators/families.hpp"
#include "onnx/operators/interpolation.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

Value as_float(const Size& size, DType dtype = DType::kF32) { return to_value(size, dtype); }

/// The elements of a list, as floats of rank 0. The constant ones are literals even if others are
/// not, as in the scales [1, 1, h / H, w / W].
Values elements(const Value& list) {
  const std::int64_t count = of_rank(short_list(list), 1).size(0).value();
  const auto is_shorter = [&](const Value& part) { return part.size(0) != count; };
  const DType dtype = list.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  Values all;
  if (list.node().is_constant) {
    const Tensor tensor = list.node().is_literal() ? list.node().tensor : evaluate_once({list})[0];
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      const Scalar number = load(tensor.dtype(), tensor.bytes(), i);
      all.push_back(ops::scalar(dtype, number.to_double(tensor.dtype())));
    }
  } else if (list.node().is(ops::kConcat) && std::ranges::all_of(list.node().inputs, is_shorter)) {
    for (const Value& part : list.node().inputs)
      std::ranges::copy(elements(part), back_inserter(all));
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      all.push_back(cast(reshape(ops::narrow(list, 0, i, 1), {}), dtype));
  }
  return all;
}

/// The attribute "axes" of input 0, none of them negative.
Ints listed_axes(Call& c) {
  Ints axes = c.find<Ints>("axes").value_or(ops::all_axes(c[0].rank()));
  ops::axis_set(axes, c[0].rank());
  for (std::int64_t& axis : axes) axis = static_cast<std::int64_t>(resolve_axis(axis, c[0].rank()));
  return axes;
}

/// What happens to one axis.
struct Stretch {
  /// The scale is `times / over`, kept apart so that dividing by it rounds only once.
  Value scale(DType dtype) const { return cast(times, dtype) / cast(over, dtype); }
  bool is_by_sizes() const { return !ops::is_filled_with(over, 1); }
  bool is_constant() const {
    const auto is_known = [](const Value& value) { return value.node().is_constant; };
    return from.is_constant() && to.is_constant() &&
           std::ranges::all_of(Values{times, over, start, end}, is_known);
  }
  bool changes_nothing() const {
    return from == to && (is_by_sizes() || ops::is_filled_with(times, 1)) &&
           ops::is_filled_with(start, 0) && ops::is_filled_with(end, 1);
  }

  std::int64_t axis;
  Size from;
  Size to;
  Value times;
  Value over;
  /// The region of interest, as shares of the axis.
  Value start = ops::scalar(DType::kF32, 0);
  Value end = ops::scalar(DType::kF32, 1);
};

/// As ONNX Runtime and ONNX's shape inference do it: in f32, where 10 times 0.7 is 7.
Size scaled_size(const Call& c, const Size& size, const Value& scale) {
  if (const std::optional<Scalar> known = ops::filling(scale)) {
    if (!(known->real() > 0)) fail("a scale must be above 0, not {}", known->real());
    // The usual scales are exact, and keep a free size an expression.
    constexpr std::int64_t kParts = 256;
    const double parts = known->real() * kParts;
    if (parts == std::floor(parts) && parts < 1e9) {
      const auto whole = static_cast<std::int64_t>(parts);
      const std::int64_t common = std::gcd(whole, kParts);
      return size * (whole / common) / (kParts / common);
    }
  }
  return c.size_of(cast(as_float(size) * cast(scale, DType::kF32), DType::kI64));
}

std::vector<Stretch> by_scales(const Call& c, const Ints& axes, const Values& scales) {
  if (scales.size() != axes.size()) fail("it needs {} scales, not {}", axes.size(), scales.size());
  std::vector<Stretch> all;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size from = c[0].size(axes[i]);
    all.push_back({axes[i], from, scaled_size(c, from, scales[i]), scales[i], as_float(1)});
  }
  return all;
}

std::vector<Stretch> by_sizes(const Call& c, const Ints& axes, const Sizes& sizes,
                              std::string_view policy) {
  if (sizes.size() != axes.size()) fail("it needs {} sizes, not {}", axes.size(), sizes.size());
  std::vector<Stretch> all;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size from = c[0].size(axes[i]);
    all.push_back({axes[i], from, sizes[i], to_value(sizes[i]), to_value(from)});
  }
  if (policy == "stretch" || all.empty()) return all;

  const DType dtype = std::ranges::all_of(all, &Stretch::is_constant) ? DType::kF64 : DType::kF32;
  Value scale = all[0].scale(dtype);
  for (const Stretch& each : all) {
    const Value own = each.scale(dtype);
    scale = policy == "not_larger" ? minimum(scale, own) : maximum(scale, own);
  }
  for (Stretch& each : all) {
    each.to = c.size_of(cast(scale * as_float(each.from, dtype) + 0.5, DType::kI64));
    each.times = scale;
    each.over = as_float(1);
  }
  return all;
}

/// The last axis of `values` becomes `axis` of a tensor of this rank.
Value along(const Value& values, std::int64_t axis, std::size_t rank) {
  Sizes sizes = values.sizes();
  sizes.insert(sizes.end(), rank - 1 - static_cast<std::size_t>(axis), 1);
  return reshape(values, sizes);
}

/// x times / over, of integers and a multiple of a half, as the nearest multiple of a quarter that
/// is on the same side of every tie between two pixels.
Value in_quarters(const Value& x, const Value& times, const Value& over) {
  const Value twice = cast(x * 2, DType::kI64) * times;
  const Value divisor = maximum(over, 1);
  const Value halves = ops::div_truncating(twice, divisor);
  return cast(halves * 2 + sign(twice - halves * divisor), x.dtype()) * 0.25;
}

/// Resizes one axis after another. The defaults are those of Upsample.
struct Resampler {
  Value run(std::vector<Stretch> stretches) const {
    std::erase_if(stretches, [](const Stretch& each) { return each.changes_nothing(); });
    if (stretches.empty()) return c[0];
    // A gather along an outer axis moves whole rows, so those are done while the image is largest.
    std::ranges::sort(stretches, std::less(), [](const Stretch& s) {
      const bool grows = surely_at_most(s.from, s.to);
      return std::pair(grows, grows ? -s.axis : s.axis);
    });
    const DType dtype = c[0].dtype();
    const bool is_rounded = mode != "nearest" && !is_float(dtype);
    Value x = c[0];
    if (is_rounded) x = cast(x, byte_size(dtype) > 2 ? DType::kF64 : DType::kF32);

    Value is_inside = ops::scalar(DType::kBool, 1);
    for (const Stretch& s : stretches) {
      const Value at = coordinates(s);
      x = mode == "nearest" ? take(x, clamped_index(nearest(at, s), s.from), s.axis)
                            : blend(ops::widened(x), at, s);
      is_inside = logical_and(is_inside, along(is_within(at, s.from), s.axis, x.rank()));
    }
    if (transform == "tf_crop_and_resize") x = where(is_inside, x, ops::scalar(x.dtype(), outside));
    return is_rounded ? ops::to_codes(x, dtype) : cast(x, dtype);
  }

  /// Where each pixel of the result lies in the image. What is left to run time is in f32, which
  /// every device has.
  Value coordinates(const Stretch& s) const {
    const DType dtype = s.is_constant() || c[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    const Value i = ops::indices_up_to(s.to, dtype);
    const auto scaled = [&](const Value& x, const Value& times, const Value& over) {
      if (mode == "nearest" && is_integer(over.dtype())) return in_quarters(x, times, over);
      const Value exact = x * cast(times, dtype) / cast(over, dtype);
      // A given scale has been rounded to f32, so a tie is one only to that precision.
      return mode == "nearest" ? cast(cast(exact, DType::kF32), dtype) : exact;
    };
    const auto unscaled = [&](const Value& position) { return scaled(position, s.over, s.times); };
    if (transform == "asymmetric") return unscaled(i);
    if (transform == "tf_half_pixel_for_nn") return unscaled(i + 0.5);

    const Value last = as_float(s.from - 1, dtype);
    const Size gaps = max(s.to - 1, 1);
    const Value is_lone = equal(to_value(s.to), 1);
    if (transform == "align_corners") return scaled(i, to_value(s.from - 1), to_value(gaps));
    if (transform == "tf_crop_and_resize") {
      const Value step = where(is_lone, 0.5, i);
      const Value steps = as_float(gaps, dtype);
      return (cast(s.start, dtype) * (steps - step) + cast(s.end, dtype) * step) * last / steps;
    }
    if (transform == "half_pixel_symmetric")
      return unscaled(i - as_float(s.to - 1, dtype) / 2) + last / 2;
    const Value centred = unscaled(i + 0.5) - 0.5;
    return transform == "pytorch_half_pixel" ? where(is_lone, 0, centred) : centred;
  }

  Value nearest(const Value& at, const Stretch& s) const {
    if (rounding == "round_prefer_floor") return ceil(at - 0.5);
    if (rounding == "round_prefer_ceil") return floor(at + 0.5);
    if (rounding == "floor") return floor(at);
    if (rounding == "ceil") return ceil(at);
    return where(less(s.scale(at.dtype()), 1), ceil(at), floor(at));  // Before opset 11.
  }

  /// The weighted sum of the pixels around each coordinate.
  Value blend(const Value& x, const Value& at, const Stretch& s) const {
    const std::int64_t radius = mode == "linear" ? 1 : 2;
    const Value narrowing = antialias ? minimum(s.scale(at.dtype()), 1) : as_float(1, at.dtype());
    // An empty result has the scale 0, and needs no taps.
    const Value span = where(greater(narrowing, 0), ceil(radius / narrowing), 1);
    const Size reach = antialias ? c.size_of(cast(span, DType::kI64)) : radius;
    const Value offsets =
        ops::indices_up_to(2 * reach, at.dtype()) - as_float(reach - 1, at.dtype());
    const Value taps = floor(at) + expand_dims(offsets, {1});
    const Value distances = (taps - at) * narrowing;
    Value weights = mode == "linear" ? linear_weight(distances) : cubic_weight(distances, cubic_a);
    if (exclude_outside) weights = where(is_within(taps, s.from), weights, 0);
    if (exclude_outside || antialias) weights = weights / sum(weights, Ints{0});
    weights = along(cast(weights, x.dtype()), s.axis, x.rank());
    const Value indices = clamped_index(taps, s.from);
    if (reach != radius) return sum(take(x, indices, s.axis) * weights, Ints{s.axis});

    const auto term = [&](std::int64_t tap) {
      return take(x, flatten(ops::narrow(indices, 0, tap, 1)), s.axis) *
             squeeze(ops::narrow(weights, 0, tap, 1), {0});
    };
    Value total = term(0);
    for (std::int64_t tap = 1; tap < 2 * radius; ++tap) total = total + term(tap);
    return total;
  }

  const Call& c;
  std::string mode;
  std::string transform = "asymmetric";
  std::string rounding{};
  double cubic_a = 0;
  bool antialias = false;
  bool exclude_outside = false;
  double outside = 0;
};

Replacement convert_upsample(Call& c) {
  const Value scales = c.opset < 9 ? constant_list(c.get<std::vector<float>>("scales")) : c[1];
  return Resampler{c, c.choice("mode", {"nearest", "linear"})}.run(
      by_scales(c, ops::all_axes(c[0].rank()), elements(scales)));
}

Replacement convert_resize(Call& c) {
  if (c.opset < 11) return convert_upsample(c);
  const Resampler resampler{
      c,
      c.choice("mode", {"nearest", "linear", "cubic"}),
      c.choice("coordinate_transformation_mode",
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      c.real("cubic_coeff_a", -0.75F),
      c.flag("antialias"),
      c.flag("exclude_outside"),
      c.real("extrapolation_value", 0)};
  const std::string policy =
      c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Ints axes = listed_axes(c);

  // Until opset 13, an input is left out by giving an empty one.
  const auto is_given = [&](std::size_t input) {
    return c.has_input(input) && c[input].type().count().value() != 0;
  };
  if (is_given(2) == is_given(3)) fail("it needs either scales or sizes");
  std::vector<Stretch> stretches =
      is_given(2) ? by_scales(c, axes, elements(c[2])) : by_sizes(c, axes, c.sizes(3), policy);
  if (resampler.transform == "tf_crop_and_resize" && is_given(1)) {
    const Values roi = elements(c[1]);
    if (roi.size() != 2 * axes.size())
      fail("its roi needs {} numbers, not {}", 2 * axes.size(), roi.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      stretches[i].start = roi[i];
      stretches[i].end = roi[axes.size() + i];
    }
  }
  return resampler.run(stretches);
}

Replacement convert_center_crop_pad(Call& c) {
  const Ints axes = listed_axes(c);
  const Sizes wanted = c.sizes(1);
  if (wanted.size() != axes.size()) fail("it needs {} sizes, not {}", axes.size(), wanted.size());
  Value x = c[0];
  Sizes before(x.rank(), 0);
  Sizes sizes = x.sizes();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<std::size_t>(axes[i]);
    const Size kept = min(sizes[axis], wanted[i]);
    x = ops::narrow(x, axes[i], (sizes[axis] - kept) / 2, kept);
    before[axis] = (wanted[i] - kept) / 2;
    sizes[axis] = wanted[i];
  }
  return ops::spread(x, before, Ints(x.rank(), 1), sizes);
}

/// An image whose pixels and channels are exchanged in square blocks.
struct Blocks {
  explicit Blocks(Call& c)
      : side(positive(c, "blocksize")), depth_first(c.choice("mode", {"DCR", "CRD"}) == "DCR") {}

  /// From [batch, row, column, the three parts of a channel] to [batch, row, row in the block,
  /// column, column in the block, channel].
  Ints order() const { return depth_first ? Ints{0, 1, 3, 2, 4, 5} : Ints{0, 1, 4, 2, 5, 3}; }

  Size side;
  bool depth_first;
};

Replacement convert_depth_to_space(Call& c) {
  const Blocks blocks(c);
  const Size& side = blocks.side;
  const Sizes n = of_rank(c[0], 4).sizes();
  const Sizes split{n[0], n[2], side, n[3], side, n[1] / (side * side)};
  const Value parts =
      reshape(ops::channels_last(c[0]), ops::permuted<Size>(split, ops::inverse(blocks.order())));
  return ops::channels_first(
      reshape(transpose(parts, blocks.order()), {n[0], n[2] * side, n[3] * side, split.back()}));
}

Replacement convert_space_to_depth(Call& c) {
  const Blocks blocks(c);
  const Size& side = blocks.side;
  const Sizes n = of_rank(c[0], 4).sizes();
  const Sizes split{n[0], n[2] / side, side, n[3] / side, side, n[1]};
  const Value parts =
      transpose(reshape(ops::channels_last(c[0]), split), ops::inverse(blocks.order()));
  return ops::channels_first(reshape(parts, {n[0], split[1], split[3], n[1] * side * side}));
}

constexpr Operator kResizeOperators[] = {
    {"CenterCropPad", convert_center_crop_pad},
    {"DepthToSpace", convert_depth_to_space},
    {"Resize", convert_resize},
    {"SpaceToDepth", convert_space_to_depth},
    {"Upsample", convert_upsample},
};

}  // namespace

const Family kResizeFamily{"Resizing", kResizeOperators};

}  // namespace spool::onnx
