// Products, convolutions, pools and normalisations.
#include <algorithm>

#include "onnx/operator.hpp"
#include "ops/normalization.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

Replacement convert_gemm(Call& c) {
  const auto matrix = [&](std::size_t input, std::string_view flag) {
    if (c[input].rank() != 2)
      fail("{} must be a matrix, not {}", quote(c[input].name()), c[input].type());
    return c.integer(flag, 0) != 0 ? ops::transpose_matrices(c[input]).named(c[input].name())
                                   : c[input];
  };
  const auto times = [](const Value& x, double factor) { return factor == 1 ? x : x * factor; };
  const Value product = times(matmul(matrix(0, "transA"), matrix(1, "transB")), c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  return c.has_input(2) && beta != 0 ? product + times(c[2], beta) : product;
}

/// The window of a convolution or a pool over input 0.
struct Window {
  Window(Call& c, const Sizes& kernel) : rank(kernel.size()) {
    if (c[0].rank() != rank + 2) fail("a kernel of {} axes does not fit {}", rank, c[0].type());
    const auto list = [&](std::string_view name, std::size_t count, std::int64_t least) {
      Ints values = c.find<Ints>(name).value_or(Ints(count, least));
      if (values.size() != count) fail("it needs {} {}, not {}", count, name, values.size());
      if (std::ranges::any_of(values, [&](std::int64_t value) { return value < least; })) {
        fail("its {} must be at least {}", name, least);
      }
      return values;
    };
    options = {list("strides", rank, 1), list("dilations", rank, 1)};
    const Ints pads = list("pads", 2 * rank, 0);
    const std::string mode = c.find<std::string>("auto_pad").value_or("NOTSET");
    const bool is_same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
    if (!is_same && mode != "NOTSET" && mode != "VALID")
      fail("there is no auto_pad {}", quote(mode));

    for (std::size_t axis = 0; axis < rank; ++axis) {
      image.push_back(c[0].sizes()[axis + 2]);
      reach.push_back((kernel[axis] - 1) * options.dilations[axis] + 1);
      const Size total =
          max(end_of(axis, (image[axis] - 1) / options.strides[axis]) - image[axis], 0);
      const Size first = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      options.pad_before.push_back(is_same ? first : pads[axis]);
      options.pad_after.push_back(is_same ? total - first : pads[rank + axis]);
    }
  }

  /// Where the window at a position ends, from the start of the padding.
  Size end_of(std::size_t axis, const Size& position) const {
    return position * options.strides[axis] + reach[axis];
  }

  /// Pads further, for a last window that overhangs the end, unless it would start in the padding.
  void round_up() {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const std::int64_t stride = options.strides[axis];
      const Size start_limit = options.pad_before[axis] + image[axis];
      const Size padded = start_limit + options.pad_after[axis];
      const Size last =
          min((padded - reach[axis] + (stride - 1)) / stride, (start_limit - 1) / stride);
      options.pad_after[axis] = max(end_of(axis, last) - start_limit, 0);
    }
  }

  std::size_t rank;
  Sizes image;
  Sizes reach;
  WindowOptions options;
};

Replacement convert_conv(Call& c) {
  if (c[1].rank() < 3) fail("the weights {} have no spatial axis", c[1].type());
  const Sizes weights = c[1].sizes();
  c.ignore("kernel_shape");  // The weights say the same.
  const Value y = conv(c[0], c[1], Window(c, {weights.begin() + 2, weights.end()}).options,
                       c.integer("group", 1));
  return c.has_input(2) ? ops::channels_first(ops::channels_last(y) + c[2]) : y;
}

Replacement convert_max_pool(Call& c) {
  if (c.wants_output(1)) fail("its second output, the indices, is not supported");
  c.ignore("storage_order");  // Of those.
  const Ints kernel = c.get<Ints>("kernel_shape");
  Window window(c, {kernel.begin(), kernel.end()});
  if (c.integer("ceil_mode", 0) != 0) window.round_up();
  // Every integer of up to 16 bits is an f32, and ONNX pools none wider.
  const Value x =
      is_float(c[0].dtype()) || byte_size(c[0].dtype()) > 2 ? c[0] : cast(c[0], DType::kF32);
  return cast(max_pool(x, kernel, window.options), c[0].dtype());
}

Replacement convert_average_pool(Call& c) {
  const Ints kernel = c.get<Ints>("kernel_shape");
  Window window(c, {kernel.begin(), kernel.end()});
  const bool count_padding = c.integer("count_include_pad", 0) != 0;
  if (c.integer("ceil_mode", 0) == 0)
    return average_pool(c[0], kernel, window.options, count_padding);

  const WindowOptions given = window.options;
  window.round_up();
  if (!count_padding) return average_pool(c[0], kernel, window.options, false);
  // The given padding counts and the overhang does not, so the former becomes part of the image.
  Sizes before{0, 0};
  Sizes after{0, 0};
  for (std::size_t axis = 0; axis < window.rank; ++axis) {
    Size& wanted = window.options.pad_after[axis];
    before.push_back(std::exchange(window.options.pad_before[axis], 0));
    after.push_back(min(given.pad_after[axis], wanted));
    wanted = wanted - after.back();
  }
  return average_pool(pad(c[0], before, after), kernel, window.options, false);
}

Replacement convert_batch_normalization(Call& c) {
  if (c.integer("spatial", 1) != 1) fail("statistics for each position are not supported");
  const bool training = c.opset >= 14 ? c.integer("training_mode", 0) != 0 : c.wants_output(1);
  Values inputs;
  for (std::size_t input = 0; input < 5; ++input) inputs.push_back(cast(c[input], c[0].dtype()));
  // ONNX's momentum is the old statistics' share, and its running variance is the biased one.
  return ops::batch_norm_results(
      inputs, {training, c.real("epsilon", 1e-5F), 1 - c.real("momentum", 0.9F), false});
}

Replacement convert_layer_normalization(Call& c) {
  c.ignore("stash_type");  // The statistics are never narrower than f32.
  const Value& x = c[0];
  const std::int64_t axis = c.integer("axis", -1);
  const Sizes sizes = x.sizes();
  const Sizes row(sizes.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, x.rank())),
                  sizes.end());
  const auto as_row = [&](const Value& value) { return flatten(broadcast_to(value, row)); };
  const Value bias = c.has_input(2) ? c[2] : full(Type{x.dtype(), {}}, 0);
  const double epsilon = c.real("epsilon", 1e-5F);
  const Ints axes = ops::all_axes(x.rank());
  const ops::Moments moments(cast(x, DType::kF32), {axes.end() - std::ssize(row), axes.end()},
                             epsilon);
  return Values{reshape(layer_norm(flatten(x, axis), as_row(c[1]), as_row(bias), epsilon), sizes),
                moments.average, moments.inverse_deviation};
}

constexpr Operator kOperators[] = {
    {"AveragePool", convert_average_pool},
    {"BatchNormalization", convert_batch_normalization},
    {"Conv", convert_conv},
    {"Gemm", convert_gemm},
    {"LayerNormalization", convert_layer_normalization},
    {"MatMul", [](Call& c) -> Replacement { return matmul(c[0], c[1]); }},
    {"MaxPool", convert_max_pool},
};

}  // namespace

std::span<const Operator> network_operators() { return kOperators; }

}  // namespace spool::onnx
