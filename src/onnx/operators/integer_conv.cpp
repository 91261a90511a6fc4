#include "onnx/operators/integer_conv.hpp"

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

}  // namespace

Value integer_conv(Call& c, const Value& x, const Value& weights, const Value& x_zero,
                   const Value& weights_zero) {
  c.ignore("kernel_shape");  // The weights say the same.
  const Window window(c, spatial_sizes(x), spatial_sizes(weights));
  const std::int64_t groups = positive(c, "group", 1);
  const Size depth = weights.size(1) * product(window.kernel);
  const Value zero = x_zero ? lone_element(x_zero) : ops::scalar(x.dtype(), 0);
  Value zeros = weights_zero ? weights_zero : ops::scalar(weights.dtype(), 0);
  if (zeros.rank() > 1) zeros = flatten(zeros);

  // Groups of a few channels would leave the integer kernels' panels empty. They are also safe from
  // Winograd's method, which is not exact.
  if (groups > 1 && surely_at_most(depth, kExactDepth)) {
    const Value real = ops::move_axis(centred(ops::move_axis(weights, 0, -1), zeros), -1, 0);
    return ops::as_codes(conv(centred(x, zero), real, {}, window.options, groups), DType::kI32);
  }

  const WindowOptions& options = window.options;
  Sizes pads = options.pad_before;
  pads.insert(pads.end(), options.pad_after.begin(), options.pad_after.end());
  return ops::channels_first(ops::conv_integer(
      ops::channels_last(x), ops::move_axis(ops::channels_last(weights), 0, -1),
      {window.kernel, options.stride, options.dilation, pads}, groups, zero, zeros));
}

}  // namespace spool::onnx
