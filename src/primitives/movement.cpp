// Primitives that move elements and compute nothing.
#include "primitives/movement.hpp"

#include <cstring>

#include "core/text.hpp"

namespace spool::primitives {
namespace {

/// Copies bits, so that every NaN stays what it is.
void copy_into(const TensorRef& from, const TensorRef& to, const View& place) {
  const auto bytes = static_cast<std::int64_t>(byte_size(from.dtype));
  for_each_position(from.shape(), [&](const Shape& position) {
    std::memcpy(static_cast<std::byte*>(const_cast<void*>(to.data)) + place.at(position) * bytes,
                static_cast<const std::byte*>(from.data) + from.view.at(position) * bytes,
                byte_size(from.dtype));
  });
}

Types infer_copy(const Infer& op) {
  op.expect_inputs(1);
  op.expect_arguments(0);
  if (!op.attributes.has("as")) return {op[0]};
  const std::optional<DType> as = find_dtype(op.attributes.text("as"));
  if (!as || as == DType::kBool || info(*as).bits != info(op[0].dtype).bits) {
    fail("the bits of {} cannot be read as {}", op[0].dtype, quote(op.attributes.text("as")));
  }
  return {{*as, op[0].axes}};
}

void run_copy(const Launch& launch) {
  copy_into(launch.inputs[0], launch.results[0], launch.results[0].view);
}

Types infer_concat(const Infer& op) {
  op.expect_inputs(1, Infer::kAny);
  op.expect_arguments(0);
  const std::size_t along = op.axis();
  Type result = op[0];
  for (std::size_t input = 1; input < op.inputs.size(); ++input) {
    op.expect_dtype(input, result.dtype);
    op.expect_rank(input, result.rank());
    for (std::size_t axis = 0; axis < result.rank(); ++axis) {
      const auto same = static_cast<std::int64_t>(axis);
      if (axis != along) op.expect_equal({0, same}, {input, same});
    }
  }
  // In pairs, since the verifier's sizes are all unknown, and a sum of n of those has n terms.
  Sizes sums;
  for (const Type& input : op.inputs) sums.push_back(input.axes[along].size);
  for (std::size_t i = 0; i + 1 < sums.size(); i += 2) sums.push_back(sums[i] + sums[i + 1]);
  result.axes[along].size = sums.back();
  return {result};
}

void run_concat(const Launch& launch) {
  const auto along = static_cast<std::size_t>(launch.attributes.integer("axis"));
  View place = launch.results[0].view;
  for (const TensorRef& input : launch.inputs) {
    copy_into(input, launch.results[0], place);
    place.offset += input.size(along) * place.strides[along];
  }
}

/// The arguments are the amounts before each axis, then the result's sizes. Elements land "steps"
/// apart, which makes this the gradient of any forward slice.
Types infer_pad(const Infer& op) {
  op.expect_inputs(1);
  const std::size_t rank = op[0].rank();
  op.expect_arguments(2 * rank);
  op.attributes.real("value");
  const Ints& steps = op.attributes.integers("steps");
  if (steps.size() != rank) fail("it needs {} steps, not {}", rank, steps.size());

  const std::vector<Axis> before = op.argument_axes(0, rank);
  Type result{op[0].dtype, op.argument_axes(rank, 2 * rank)};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (steps[axis] < 1) fail("the step {} is not positive", steps[axis]);
    const Axis& own = op[0].axes[axis];
    const Size end = before[axis].size + (own.size - 1) * steps[axis] + 1;
    if (surely_less(0, own.size) && surely_less(result.axes[axis].size, end)) {
      fail("{} ends at {}, past the result's {}", op.describe({0, static_cast<std::int64_t>(axis)}),
           end, result.axes[axis]);
    }
    result.axes[axis].name = own.name;
  }
  return {result};
}

void run_pad(const Launch& launch) {
  const TensorRef& input = launch.inputs[0];
  const TensorRef& result = launch.results[0];
  const Scalar value = Scalar::of(result.dtype, launch.attributes.real("value"));
  for_each_position(result.shape(), [&](const Shape& position) { result.set(position, value); });
  copy_into(input, result,
            pad_interior(launch.attributes, launch.arguments, input.shape(), result.shape()));
}

}  // namespace

const Primitive kCopy{"copy", "as", infer_copy, run_copy};
const Primitive kConcat{"concat", "axis", infer_concat, run_concat};
const Primitive kPad{"pad", "steps value", infer_pad, run_pad};

View pad_interior(const Attributes& attributes, std::span<const std::int64_t> arguments,
                  const Shape& input, const Shape& result) {
  if (element_count(input) == 0) return View::dense(input);
  View place = View::dense(result);
  place.offset = place.at(Shape(arguments.first(input.size())));
  place.sizes = input;
  const Ints& steps = attributes.integers("steps");
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    if (input[axis] > 1) place.strides[axis] *= steps[axis];
  }
  return place;
}

}  // namespace spool::primitives
