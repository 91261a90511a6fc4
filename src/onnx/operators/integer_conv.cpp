#include "onnx/operators/integer_conv.hpp"

#include <algorithm>

#include "core/size.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/windows.hpp"
#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// This many products of two differences of bytes add up to less than 2^24, which f32 holds
/// exactly.
constexpr std::int64_t kExactDepth = (1 << 24) / (255 * 255);

Value centred(const Value& codes, const Value& zero) {
  return cast(codes, DType::kF32) - cast(zero, DType::kF32);
}

template <class T>
bool all_are(const std::vector<T>& items, std::int64_t number) {
  return std::ranges::count(items, number) == std::ssize(items);
}

/// From [group, batch, pixel, channel] to [group, batch, position, tap, channel], or to as many
/// elements in the same order.
Value patches(const Value& pixels, const Value& padding, const Window& window) {
  const WindowOptions& options = window.options;
  if (all_are(window.kernel, 1) && all_are(options.stride, 1) && all_are(options.pad_before, 0) &&
      all_are(options.pad_after, 0)) {
    return pixels;
  }
  const Value outside = broadcast_to(padding, {pixels.size(0), pixels.size(1), 1, pixels.size(3)});
  return take(concatenate({pixels, outside}, 2), ops::transpose_matrices(window.places()), 2);
}

}  // namespace

Value integer_conv(Call& c, const Value& x, const Value& weights, const Value& x_zero,
                   const Value& weights_zero) {
  c.ignore("kernel_shape");  // The weights say the same.
  const Window window(c, spatial_sizes(x), spatial_sizes(weights));
  const std::int64_t groups = positive(c, "group", 1);
  const Size& filters = weights.size(0);
  const Size& channels = weights.size(1);
  const Size depth = channels * product(window.kernel);
  const Value zero = x_zero ? lone_element(x_zero) : ops::scalar(x.dtype(), 0);
  const Value zeros = weights_zero ? flatten(weights_zero) : ops::scalar(weights.dtype(), 0);

  // Depthwise and first layers have too few channels to be gathered quickly. With groups or
  // strides they are also safe from Winograd's method, which is not exact.
  if (surely_at_most(depth, kExactDepth) && (groups > 1 || !all_are(window.options.stride, 1))) {
    const Value real = ops::move_axis(centred(ops::move_axis(weights, 0, -1), zeros), -1, 0);
    return ops::as_codes(conv(centred(x, zero), real, {}, window.options, groups), DType::kI32);
  }

  const Value image =
      ops::require(x, {x.size(1), channels * groups, "the channels must fit the weights"});
  const Value pixels =
      reshape(ops::channels_last(image), {x.size(0), product(window.image), groups, channels});
  const Value rows = patches(ops::move_axis(pixels, 2, 0), zero, window);
  const Value columns = ops::transpose_matrices(
      reshape(ops::channels_last(weights), {groups, filters / groups, depth}));
  const auto image_of = [&](const Size& last) {
    Sizes sizes = window.positions();
    sizes.insert(sizes.begin(), x.size(0));
    sizes.push_back(last);
    return sizes;
  };
  // In the image's own shape, so that what follows becomes the product's epilogue.
  if (groups == 1) {
    return ops::channels_first(
        ops::matmul_integer(reshape(rows, image_of(depth)), squeeze(columns, {0}), zero, zeros));
  }
  const Value sums =
      ops::matmul_integer(reshape(rows, {groups, product(image_of(1)), depth}), columns, zero,
                          reshape(broadcast_to(zeros, {filters}), {groups, 1, -1}));
  return ops::channels_first(reshape(ops::move_axis(sums, 0, 1), image_of(filters)));
}

}  // namespace spool::onnx
