#include "onnx/operators/families.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/reduce.hpp"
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
  return cast(kFunction(numbers, *axes, keepdims), c[0].dtype());
}

/// The mean of integers is an integer here, and does not pass through a float. That of nothing is
/// 0, as in ONNX Runtime, on which exported embedding bags rely.
Value mean_in_type(const Value& x, const Ints& axes, bool keepdims) {
  Size count = 1;
  for (const std::int64_t axis : axes) count = count * x.size(axis);
  if (is_float(x.dtype())) {
    const Value average = mean(x, axes, keepdims);
    return surely_less(0, count) ? average : where(equal(to_value(count), 0), 0, average);
  }
  const DType wide = x.dtype() == DType::kU64 ? DType::kU64 : DType::kI64;
  return ops::div_truncating(sum(cast(x, wide), axes, keepdims), to_value(count, wide));
}

/// x as floats that a sum does not overflow.
Value as_summable(const Value& x) {
  return is_float(x.dtype()) ? ops::widened(x) : cast(x, DType::kF64);
}

Value sum_of_magnitudes(const Value& x, const Ints& axes, bool keepdims) {
  return sum(abs(x), axes, keepdims);
}

Value sum_of_squares(const Value& x, const Ints& axes, bool keepdims) {
  const Value wide = ops::widened(x);
  return sum(wide * wide, axes, keepdims);
}

template <auto kFunction>
Value of_reals(const Value& x, const Ints& axes, bool keepdims) {
  return kFunction(as_summable(x), axes, keepdims);
}

Value log_sum(const Value& x, const Ints& axes, bool keepdims) {
  return log(sum(as_summable(x), axes, keepdims));
}

Replacement running(Call& c, const std::string& fold) {
  const auto axis = static_cast<std::int64_t>(resolve_axis(c.size(1).value(), c[0].rank()));
  const bool backward = c.flag("reverse");
  Value x = backward ? reverse(c[0], axis) : c[0];
  if (c.flag("exclusive")) {
    Sizes before(x.rank(), 0);
    before.begin()[axis] = 1;
    x = ops::narrow(pad(x, before, Sizes(x.rank(), 0), fold == "sum" ? 0 : 1), axis, 0,
                    x.size(axis));
  }
  x = ops::cumulate(x, axis, fold);
  return backward ? reverse(x, axis) : x;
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

constexpr Operator kReductionOperators[] = {
    {"CumProd", [](Call& c) { return running(c, "product"); }},
    {"CumSum", [](Call& c) { return running(c, "sum"); }},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<amax>},
    {"LogSoftmax", softmax_operator<log_softmax>},
    {"ReduceL1", reduction<sum_of_magnitudes>},
    {"ReduceL2", reduction<of_reals<norm>>},
    {"ReduceLogSum", reduction<log_sum>},
    {"ReduceLogSumExp", reduction<of_reals<logsumexp>>},
    {"ReduceMax", reduction<amax>},
    {"ReduceMean", reduction<mean_in_type>},
    {"ReduceMin", reduction<amin>},
    {"ReduceProd", reduction<prod>},
    {"ReduceSum", reduction<sum>},
    {"ReduceSumSquare", reduction<sum_of_squares>},
    {"Softmax", softmax_operator<softmax>},
};

}  // namespace

const Family kReductionsFamily{"Reductions", kReductionOperators};

}  // namespace spool::onnx
