#include "onnx/operators/families.hpp"
#include "onnx/operators/interpolation.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/windows.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// Each spatial axis multiplies the gathers by the taps.
constexpr std::size_t kMaxSampledRank = 4;

/// How one axis is read. The defaults are those of DeformConv.
struct Sampler {
  Taps taps(const Value& at, const Size& size) const {
    if (mode == "nearest") return {tap(round(at), size, {})};
    const bool is_linear = mode.ends_with("linear");
    const std::int64_t radius = is_linear ? 1 : 2;
    const Value below = floor(at);
    Taps all;
    for (std::int64_t offset = 1 - radius; offset <= radius; ++offset) {
      // At a pixel itself, the gradient is that of the stretch after it, as in PyTorch.
      const Value distance = at - below - offset;
      const Value linear = offset == 0 ? 1 - distance : 1 + distance;
      all.push_back(tap(below + offset, size, is_linear ? linear : cubic_weight(distance, -0.75)));
    }
    return all;
  }

  Tap tap(Value pixel, const Size& size, const Value& weight) const {
    if (padding == "reflection") {
      // The mirrors stand on the first and last pixels, or else on their outer edges.
      const Value period = to_value(align_corners ? max(2 * size - 2, 1) : 2 * size, pixel.dtype());
      const Value phase = pixel - floor(pixel / period) * period;
      pixel = minimum(phase, period - phase - (align_corners ? 0 : 1));
    }
    return {clamped_index(pixel, size), weight,
            padding == "zeros" ? is_within(pixel, size) : Value()};
  }

  std::string mode = "linear";
  std::string padding = "zeros";
  bool align_corners = false;
};

/// The one tap of an axis that is not interpolated, and is `axis` of samples of this rank.
Taps each_position(const Size& size, std::int64_t axis, std::size_t rank) {
  return {{ops::move_axis(ops::with_rank(ops::indices_up_to(size), rank), -1, axis)}};
}

Sizes sampled_sizes(const Value& x) {
  if (x.rank() > kMaxSampledRank + 2)
    fail("{} has over {} spatial axes", x.type(), kMaxSampledRank);
  return spatial_sizes(x);
}

Replacement convert_grid_sample(Call& c) {
  const Sampler sampler{c.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
                        c.choice("padding_mode", {"zeros", "border", "reflection"}),
                        c.flag("align_corners")};
  const Sizes space = sampled_sizes(c[0]);
  Sizes grid_sizes = of_rank(c[1], c[0].rank()).sizes();
  grid_sizes.front() = c[0].size(0);
  grid_sizes.back() = std::ssize(space);
  const Value grid = ops::widened(of_sizes(c[1], grid_sizes));

  std::vector<Taps> taps{each_position(c[0].size(0), 0, grid.rank() - 1)};
  std::int64_t coordinate = std::ssize(space);  // The grid lists the last axis first.
  for (const Size& size : space) {
    const Value share = squeeze(ops::narrow(grid, -1, --coordinate, 1), {-1}) + 1;
    const Value length = to_value(size, grid.dtype());
    taps.push_back(sampler.taps(
        sampler.align_corners ? share / 2 * (length - 1) : (share * length - 1) / 2, size));
  }
  Value image = ops::channels_last(c[0]);
  if (sampler.mode != "nearest")
    image = is_float(image.dtype()) ? ops::widened(image) : cast(image, DType::kF64);
  return ops::channels_first(cast(Pixels(image).interpolate(taps), c[0].dtype()));
}

Replacement convert_affine_grid(Call& c) {
  const bool align_corners = c.flag("align_corners");
  const Sizes sizes = c.sizes(1);
  if (sizes.size() != 4 && sizes.size() != 5) fail("it needs 4 or 5 sizes, not {}", sizes.size());
  const std::int64_t rank = std::ssize(sizes) - 2;
  const Value theta = ops::widened(of_sizes(c[0], {c[0].size(0), rank, rank + 1}));

  // A column of theta, as [batch, 1..., coordinate].
  Sizes column_sizes(sizes.size(), 1);
  column_sizes.front() = c[0].size(0);
  column_sizes.back() = rank;

  const auto column = [&](std::int64_t i) {
    return reshape(ops::narrow(theta, 2, i, 1), column_sizes);
  };
  Value grid = column(rank);
  Sizes along{1};
  for (std::int64_t i = 0; i < rank; ++i) {
    const Size& size = sizes.rbegin()[i];
    const Value twice = ops::indices_up_to(size, theta.dtype()) * 2;
    const Value steps = align_corners ? twice / to_value(max(size - 1, 1), theta.dtype())
                                      : (twice + 1) / to_value(size, theta.dtype());
    along.insert(along.begin(), size);
    grid = grid + reshape(steps - 1, along) * column(i);
    along.front() = 1;
  }
  return cast(grid, c[0].dtype());
}

/// Samples each window, and convolves an image that has one of them as each row.
Replacement convert_deform_conv(Call& c) {
  c.ignore("kernel_shape");  // The weights say the same.
  const Window window(c, sampled_sizes(c[0]), spatial_sizes(c[1]));
  const std::int64_t groups = positive(c, "offset_group", 1);
  const Size batch = c[0].size(0);
  const Size channels = c[0].size(1);
  const Size kernel = product(window.kernel);
  const Size positions = product(window.positions());
  // As [batch, position, tap, group, count].
  const auto per_sample = [&](const Value& given, const Size& count) {
    const Sizes sizes = image_sizes(batch, groups * kernel * count, window.positions());
    return transpose(
        reshape(ops::widened(of_sizes(given, sizes)), {batch, groups, kernel, count, positions}),
        {0, 4, 2, 1, 3});
  };

  const Value offsets = per_sample(c[2], std::ssize(window.image));
  std::vector<Taps> taps{each_position(batch, 0, 4)};
  for (std::size_t axis = 0; axis < window.image.size(); ++axis) {
    const Value regular = expand_dims(ops::transpose_matrices(window.coordinates(axis)), {2});
    const Value offset = squeeze(ops::narrow(offsets, 4, static_cast<std::int64_t>(axis), 1), {4});
    taps.push_back(Sampler().taps(cast(regular, offset.dtype()) + offset, window.image[axis]));
  }
  taps.push_back(each_position(groups, 3, 4));

  Sizes grouped = ops::channels_last(c[0]).sizes();
  grouped.back() = groups;
  grouped.push_back(channels / groups);
  Value samples =
      Pixels(reshape(ops::widened(ops::channels_last(c[0])), grouped)).interpolate(taps);
  if (c.has_input(4)) samples = samples * per_sample(c[4], 1);
  const Value rows = ops::channels_first(reshape(samples, {batch, positions, kernel, channels}));
  const Value weights = expand_dims(flatten(ops::widened(c[1]), 2), {2});
  Value y = ops::channels_last(conv(rows, weights, {}, {}, c.integer("group", 1)));
  if (c.has_input(3)) y = y + ops::widened(of_sizes(c[3], {y.size(-1)}));
  Sizes sizes = window.positions();
  sizes.insert(sizes.begin(), batch);
  sizes.push_back(y.size(-1));
  return ops::channels_first(reshape(cast(y, c[0].dtype()), sizes));
}

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", convert_affine_grid},
    {"DeformConv", convert_deform_conv},
    {"GridSample", convert_grid_sample},
};

}  // namespace

const Family kSamplingFamily{"Sampling", kSamplingOperators};

}  // namespace spool::onnx
