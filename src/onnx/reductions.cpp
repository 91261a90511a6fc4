#include "onnx/operator.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

template <auto kFunction>
Replacement reduction(Call& c) {
  std::optional<Ints> axes = c.attribute_or_input("axes", 1);
  const bool keepdims = c.integer("keepdims", 1) != 0;
  const bool empty_means_none = c.integer("noop_with_empty_axes", 0) != 0;
  if (!axes || axes->empty()) axes = empty_means_none ? Ints{} : ops::all_axes(c[0].rank());
  const Value numbers = c[0].dtype() == DType::kBool ? cast(c[0], DType::kU8) : c[0];
  return cast(kFunction(numbers, axes, keepdims), c[0].dtype());
}

/// The mean of integers is an integer here, and does not pass through a float.
Value mean_in_type(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  if (is_float(x.dtype())) return mean(x, axes, keepdims);
  Size count = 1;
  for (const std::int64_t axis : *axes) count = count * x.size(axis);
  const DType wide = x.dtype() == DType::kU64 ? DType::kU64 : DType::kI64;
  return ops::div_truncating(sum(cast(x, wide), axes, keepdims), to_value(count, wide));
}

template <auto kFunction>
Replacement softmax_operator(Call& c) {
  const Value& x = c[0];
  if (c.opset >= 13) return kFunction(x, c.integer("axis", -1));
  return reshape(kFunction(flatten(x, c.integer("axis", 1)), -1), x.sizes());
}

template <auto kFunction>
Replacement global_pool(Call& c) {
  if (c[0].rank() < 3) fail("it takes [batch, channel, space...], not {}", c[0].type());
  const Ints axes = ops::all_axes(c[0].rank());
  return kFunction(c[0], Ints(axes.begin() + 2, axes.end()), true);
}

constexpr Operator kOperators[] = {
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<amax>},
    {"LogSoftmax", softmax_operator<log_softmax>},
    {"ReduceMax", reduction<amax>},
    {"ReduceMean", reduction<mean_in_type>},
    {"ReduceMin", reduction<amin>},
    {"ReduceSum", reduction<sum>},
    {"Softmax", softmax_operator<softmax>},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace spool::onnx
