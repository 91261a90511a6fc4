#include "onnx/operators/windows.hpp"

#include <algorithm>

#include "onnx/operators/families.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// An attribute of `count` numbers, each `least` or more, and just that by default.
Ints settings(Call& c, std::string_view name, std::size_t count, std::int64_t least) {
  Ints values = c.find<Ints>(name).value_or(Ints(count, least));
  if (values.size() != count) fail("it needs {} {}, not {}", count, name, values.size());
  if (std::ranges::any_of(values, [&](std::int64_t value) { return value < least; })) {
    fail("its {} must be at least {}", name, least);
  }
  return values;
}

/// For each element of a tensor of these sizes, in row-major order, its position along one axis.
Value flat_iota(const Sizes& sizes, std::size_t axis) {
  return flatten(iota(Type::with_sizes(DType::kI64, sizes), static_cast<std::int64_t>(axis)));
}

Replacement convert_conv_transpose(Call& c) {
  c.ignore("kernel_shape");  // The weights say the same.
  Window window(c, spatial_sizes(c[0]), spatial_sizes(c[1]));
  const std::size_t rank = window.image.size();
  const Ints extra = settings(c, "output_padding", rank, 0);
  const std::optional<Ints> given = c.find<Ints>("output_shape");
  // Some exporters list the batch and the channels too.
  if (given && given->size() != rank && given->size() != rank + 2)
    fail("its output_shape needs {} sizes, not {}", rank, given->size());

  WindowOptions& options = window.options;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size whole = window.end_of(axis, window.image[axis] - 1) + extra[axis];
    if (given || window.is_same()) {
      const Size wanted = given ? Size((*given)[given->size() - rank + axis])
                                : min(window.image[axis] * options.stride[axis], whole);
      window.share_padding(axis, max(whole - wanted, 0));
      options.pad_after[axis] = whole - wanted - options.pad_before[axis];
    }
    options.pad_after[axis] = options.pad_after[axis] - extra[axis];
  }
  return conv_transpose(c[0], c[1], c.optional(2), options, c.integer("group", 1));
}

/// Sums the columns where their windows were taken from.
Replacement convert_col2im(Call& c) {
  const Window window(c, c.sizes(1), c.sizes(2));
  const Value places = window.places();
  const Size batch = of_rank(c[0], 3).size(0);
  const Size channels = c[0].size(1) / places.size(0);
  const Size pixels = product(window.image);
  const Value rows =
      ops::move_axis(reshape(c[0], {batch * channels, places.size(0), places.size(1)}), 0, -1);
  const Value zeros = full(Type::with_sizes(rows.dtype(), {pixels + 1, batch * channels}), 0);
  const Value sums = ops::narrow(ops::put(zeros, places, rows, 0, "sum"), 0, 0, pixels);
  return reshape(ops::transpose_matrices(sums), image_sizes(batch, channels, window.image));
}

/// The window of a pool over input 0.
struct Pool : Window {
  Pool(Call& c, const Value& x) : Pool(c, x, c.get<Ints>("kernel_shape")) {}
  Pool(Call& c, const Value& x, const Ints& shape)
      : Window(c, spatial_sizes(x), {shape.begin(), shape.end()}),
        kernel_shape(shape),
        given(options),
        is_rounded_up(c.flag("ceil_mode")) {
    if (is_rounded_up) round_up();
  }

  Ints kernel_shape;
  WindowOptions given;  ///< Before rounding up.
  bool is_rounded_up;
};

/// Where in all of x the first of each window's maxima is.
Value places_of_maxima(const Value& x, const Value& maxima, const Pool& pool, bool column_major) {
  const Size pixels = product(pool.image);
  const Value places = pool.places();
  const Value last = to_value(pixels - 1);
  const Value taps = take(flatten(x, 2), ops::at_most(places, last), 2);
  const Value wins = logical_or(equal(taps, expand_dims(flatten(maxima, 2), {2})), isnan(taps));
  Value place = ops::at_most(amin(where(wins, places, last), Ints{2}), last);
  if (column_major) {
    Ints reversed = ops::all_axes(pool.image.size());
    std::ranges::reverse(reversed);
    const Value numbered =
        reshape(ops::indices_up_to(pixels), Sizes{pool.image.rbegin(), pool.image.rend()});
    place = take(flatten(transpose(numbered, reversed)), place, 0);
  }
  const Value plane = reshape(ops::indices_up_to(x.size(0) * x.size(1)), {x.size(0), x.size(1), 1});
  return reshape(plane * to_value(pixels) + place, maxima.sizes());
}

Replacement convert_max_pool(Call& c) {
  const Pool pool(c, c[0]);
  const bool column_major = c.flag("storage_order");
  // Every integer of up to 16 bits is an f32, and ONNX pools none wider.
  const Value x =
      is_float(c[0].dtype()) || byte_size(c[0].dtype()) > 2 ? c[0] : cast(c[0], DType::kF32);
  const Value maxima = max_pool(x, pool.kernel_shape, pool.options);
  return Values{ops::as_codes(maxima, c[0].dtype()),
                c.wants_output(1) ? places_of_maxima(x, maxima, pool, column_major) : Value()};
}

/// The indices are places in the result, as those that MaxPool gives for an image of that size.
Replacement convert_max_unpool(Call& c) {
  const Pool pool(c, c[0]);
  Sizes space;
  for (std::size_t axis = 0; axis < pool.image.size(); ++axis) {
    space.push_back(pool.end_of(axis, pool.image[axis] - 1) - pool.options.pad_before[axis] -
                    pool.options.pad_after[axis]);
  }
  const Sizes sizes = c.has_input(2) ? c.sizes(2) : image_sizes(c[0].size(0), c[0].size(1), space);
  const Value zeros = full(Type::with_sizes(c[0].dtype(), {product(sizes)}), 0);
  return reshape(ops::put(zeros, c[1], c[0], 0), sizes);
}

/// The norm of order "p", given what adds up the powers.
template <class Sum>
Value lp_norm(Call& c, Sum add_up) {
  const std::int64_t p = positive(c, "p", 2);
  const Value total = add_up(pow(abs(ops::widened(c[0])), p));
  return cast(p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p)), c[0].dtype());
}

Replacement convert_lp_pool(Call& c) {
  const Pool pool(c, c[0]);
  return lp_norm(c, [&](const Value& powers) {
    return avg_pool(powers, pool.kernel_shape, pool.options) *
           to_value(product(pool.kernel), powers.dtype());
  });
}

Replacement convert_global_lp_pool(Call& c) {
  const Ints axes = ops::all_axes(spatial_sizes(c[0]).size() + 2);
  return lp_norm(c, [&](const Value& powers) {
    return sum(powers, Ints(axes.begin() + 2, axes.end()), true);
  });
}

constexpr Operator kWindowOperators[] = {
    {"AveragePool", [](Call& c) -> Replacement { return average(c, c[0]); }},
    {"Col2Im", convert_col2im},
    {"Conv", [](Call& c) -> Replacement { return convolve(c, c[0], c[1], c.optional(2)); }},
    {"ConvTranspose", convert_conv_transpose},
    {"GlobalLpPool", convert_global_lp_pool},
    {"LpPool", convert_lp_pool},
    {"MaxPool", convert_max_pool},
    {"MaxUnpool", convert_max_unpool},
};

}  // namespace

Value average(Call& c, const Value& x) {
  Pool pool(c, x);
  const bool count_padding = c.flag("count_include_pad");
  if (!count_padding || !pool.is_rounded_up)
    return avg_pool(x, pool.kernel_shape, pool.options, count_padding);

  // The given padding counts and the overhang does not, so the former becomes part of the image.
  Sizes before{0, 0};
  Sizes after{0, 0};
  for (std::size_t axis = 0; axis < pool.image.size(); ++axis) {
    Size& wanted = pool.options.pad_after[axis];
    before.push_back(std::exchange(pool.options.pad_before[axis], 0));
    after.push_back(min(pool.given.pad_after[axis], wanted));
    wanted = wanted - after.back();
  }
  return avg_pool(pad(x, before, after), pool.kernel_shape, pool.options, false);
}

const Family kWindowsFamily{"Convolution and pooling", kWindowOperators};

Window::Window(Call& c, Sizes space, Sizes kernel_sizes)
    : auto_pad(c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
      image(std::move(space)),
      kernel(std::move(kernel_sizes)) {
  const std::size_t rank = image.size();
  if (rank == 0 || kernel.size() != rank)
    fail("a kernel of {} axes does not fit an image of {}", kernel.size(), rank);
  const Ints pads = settings(c, "pads", 2 * rank, 0);
  const auto middle = pads.begin() + std::ssize(image);
  options = {.stride = settings(c, "strides", rank, 1),
             .dilation = settings(c, "dilations", rank, 1),
             .pad_before = Sizes(pads.begin(), middle),
             .pad_after = Sizes(middle, pads.end())};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (surely_less(kernel[axis], 1)) fail("the kernel is empty");
    const Size last = (image[axis] - 1) / options.stride[axis];
    if (is_same()) share_padding(axis, max(end_of(axis, last) - image[axis], 0));
  }
}

Size Window::end_of(std::size_t axis, const Size& position) const {
  return position * options.stride[axis] + (kernel[axis] - 1) * options.dilation[axis] + 1;
}

void Window::round_up() {
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const std::int64_t stride = options.stride[axis];
    const Size start_limit = options.pad_before[axis] + image[axis];
    const Size padded = start_limit + options.pad_after[axis];
    const Size last =
        min((padded - end_of(axis, 0) + (stride - 1)) / stride, (start_limit - 1) / stride);
    options.pad_after[axis] = max(end_of(axis, last) - start_limit, 0);
  }
}

void Window::share_padding(std::size_t axis, const Size& total) {
  options.pad_before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  options.pad_after[axis] = total - options.pad_before[axis];
}

Sizes Window::positions() const {
  Sizes counts;
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const Size padded = options.pad_before[axis] + image[axis] + options.pad_after[axis];
    counts.push_back((padded - end_of(axis, 0)) / options.stride[axis] + 1);
  }
  return counts;
}

Value Window::coordinates(std::size_t axis) const {
  return expand_dims(flat_iota(kernel, axis), {1}) * options.dilation[axis] +
         (flat_iota(positions(), axis) * options.stride[axis] - to_value(options.pad_before[axis]));
}

Value Window::places() const {
  Value place = to_value(0);
  Value is_inside = ops::scalar(DType::kBool, 1);
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const Value at = coordinates(axis);
    const Value size = to_value(image[axis]);
    place = place * size + at;
    is_inside = logical_and(is_inside, logical_and(greater_equal(at, 0), less(at, size)));
  }
  return where(is_inside, place, to_value(product(image)));
}

Sizes spatial_sizes(const Value& x) {
  if (x.rank() < 3) fail("{} has no spatial axis", x.type());
  const Sizes sizes = x.sizes();
  return {sizes.begin() + 2, sizes.end()};
}

Sizes image_sizes(const Size& batch, const Size& channels, Sizes space) {
  space.insert(space.begin(), {batch, channels});
  return space;
}

Value convolve(Call& c, const Value& x, const Value& weights, const Value& bias) {
  c.ignore("kernel_shape");  // The weights say the same.
  const Window window(c, spatial_sizes(x), spatial_sizes(weights));
  const Value y = conv(x, weights, {}, window.options, c.integer("group", 1));
  return bias ? ops::channels_first(ops::channels_last(y) + of_sizes(bias, {y.size(1)})) : y;
}

}  // namespace spool::onnx
