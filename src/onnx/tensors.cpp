// Operators that make tensors, reshape them, or move their elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/operator.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// Exporters write "to the end" as a huge number. No real axis is this long.
constexpr std::int64_t kEndless = std::int64_t{1} << 48;

template <class T>
Value constant_list(const std::vector<T>& values) {
  return constant(view(values, {std::ssize(values)}));
}

Replacement convert_constant(Call& c) {
  if (const auto value = c.find<std::int64_t>("value_int")) return constant(Tensor::scalar(*value));
  if (const auto value = c.find<float>("value_float")) return constant(Tensor::scalar(*value));
  if (const auto values = c.find<Ints>("value_ints")) return constant_list(*values);
  if (const auto values = c.find<std::vector<float>>("value_floats")) return constant_list(*values);
  if (const auto tensor = c.find<Tensor>("value")) return constant(*tensor);
  c.refuse_unread_attributes();
  fail("it has no value");
}

Replacement convert_constant_of_shape(Call& c) {
  const Tensor value = c.find<Tensor>("value").value_or(Tensor::scalar(0.0F));
  return broadcast_to(constant(value.reshaped({})), c.sizes(0));
}

Replacement convert_shape(Call& c) {
  const auto rank = static_cast<std::int64_t>(c[0].rank());
  const auto place = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t end = place(c.integer("end", rank));
  Values sizes;
  for (std::int64_t axis = place(c.integer("start", 0)); axis < end; ++axis) {
    sizes.push_back(reshape(to_value(c[0].size(axis)), {1}));
  }
  return sizes.empty() ? constant_list(Ints{}) : concatenate(sizes, 0);
}

/// How many steps from `start` come before `end`.
Size steps_between(const Size& start, const Size& end, std::int64_t step) {
  if (step == 0) fail("the step is 0");
  const Size distance = step > 0 ? end - start : start - end;
  return (max(distance, 0) + (std::abs(step) - 1)) / std::abs(step);
}

Replacement convert_range(Call& c) {
  for (std::size_t input = 0; input < 3; ++input) {
    if (c[input].rank() != 0) fail("{} must have no axes", quote(c[input].name()));
  }
  Size count;
  if (is_float(c[0].dtype())) {
    const double steps = std::ceil((c.number(1) - c.number(0)) / c.number(2));
    if (!(steps < kEndless)) fail("the range has no end");
    count = static_cast<std::int64_t>(std::max(steps, 0.0));
  } else {
    count = steps_between(c.sizes(0)[0], c.sizes(1)[0],
                          std::clamp(c.integers(2)[0], -kEndless, kEndless));
  }
  return iota(Type::with_sizes(c[0].dtype(), {count}), 0) * c[2] + c[0];
}

Replacement convert_reshape(Call& c) {
  Sizes sizes = c.sizes(1);
  const bool zero_copies = c.integer("allowzero", 0) == 0;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (zero_copies && sizes[axis] == 0) sizes[axis] = c[0].size(static_cast<std::int64_t>(axis));
  }
  return reshape(c[0], sizes);
}

Replacement convert_flatten(Call& c) {
  const Sizes sizes = c[0].sizes();
  const std::int64_t axis = c.integer("axis", 1);
  const std::size_t split =
      axis == std::ssize(sizes) ? sizes.size() : resolve_axis(axis, sizes.size());
  return reshape(
      c[0], {product(std::span(sizes).first(split)), product(std::span(sizes).subspan(split))});
}

Replacement convert_squeeze(Call& c) {
  if (const std::optional<Ints> axes = c.attribute_or_input("axes", 1)) return squeeze(c[0], *axes);
  if (!c[0].type().is_static())
    fail("without axes, the rank of its result would depend on a free size");
  Sizes sizes = c[0].sizes();
  std::erase(sizes, 1);
  return reshape(c[0], sizes);
}

Replacement convert_unsqueeze(Call& c) {
  return expand_dims(c[0], c.has_input(1) ? c.integers(1) : c.get<Ints>("axes"));
}

Replacement convert_transpose(Call& c) {
  const Ints axes = ops::all_axes(c[0].rank());
  return transpose(c[0], c.find<Ints>("perm").value_or(Ints(axes.rbegin(), axes.rend())));
}

Replacement convert_expand(Call& c) {
  Sizes sizes = c.sizes(1);
  const Value x = ops::with_rank(c[0], std::max(c[0].rank(), sizes.size()));
  sizes.insert(sizes.begin(), x.rank() - sizes.size(), 1);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    sizes[axis] = broadcast(sizes[axis], x.sizes()[axis]);
  }
  return broadcast_to(x, sizes);
}

/// A start or an end as a position from `low` to `high`. A negative one counts from the end.
Size slice_position(const Size& given, const Size& size, const Size& low, const Size& high) {
  if (surely_at_most(kEndless, given)) return high;
  if (surely_at_most(given, -kEndless)) return min(low, high);
  const Size is_negative = min(max(0 - given, 0), 1);
  return min(max(given + size * is_negative, low), high);
}

Replacement convert_slice(Call& c) {
  const auto bounds = [&](std::string_view name, std::size_t input) {
    if (c.opset >= 10) return c.sizes(input);
    const Ints given = c.get<Ints>(name);
    return Sizes(given.begin(), given.end());
  };
  const Sizes starts = bounds("starts", 1);
  const Sizes ends = bounds("ends", 2);
  const Ints axes = c.attribute_or_input("axes", 3).value_or(ops::all_axes(starts.size()));
  const Ints steps = c.has_input(4) ? c.integers(4) : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  ops::axis_set(axes, c[0].rank());

  Value x = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size size = x.size(axes[i]);
    const std::int64_t step = std::clamp(steps[i], -kEndless, kEndless);
    const Size high = step > 0 ? size : size - 1;
    const Size start = slice_position(starts[i], size, 0, high);
    const Size end = slice_position(ends[i], size, step > 0 ? 0 : -1, high);
    x = slice(x, axes[i], start, steps_between(start, end, step), step);
  }
  return x;
}

Replacement convert_split(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const Size size = c[0].size(axis);
  const auto parts = static_cast<std::int64_t>(c.output_count());
  if (parts == 0 || c.integer("num_outputs", parts) != parts)
    fail("its number of outputs is wrong");
  Sizes lengths;
  if (c.has_input(1)) lengths = c.sizes(1);
  for (const std::int64_t length : c.find<Ints>("split").value_or(Ints{}))
    lengths.emplace_back(length);
  if (lengths.empty()) {
    lengths.assign(c.output_count(), (size + (parts - 1)) / parts);
    lengths.back() = size - lengths[0] * (parts - 1);
  }
  const Size total = std::accumulate(lengths.begin(), lengths.end(), Size(0));
  const Value x = ops::require(c[0], {total, size, "the parts do not add up to the axis"});
  Values results;
  Size start = 0;
  for (const Size& length : lengths) {
    results.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  return results;
}

Replacement convert_pad(Call& c) {
  const std::string mode = c.find<std::string>("mode").value_or("constant");
  if (mode != "constant") fail("the mode {} is not supported", quote(mode));
  const Ints listed = c.opset < 11 ? c.get<Ints>("pads") : Ints{};
  const Sizes pads = c.opset < 11 ? Sizes(listed.begin(), listed.end()) : c.sizes(1);
  const Ints axes = c.has_input(3) ? c.integers(3) : ops::all_axes(c[0].rank());
  if (pads.size() != 2 * axes.size())
    fail("it needs {} pads, not {}", 2 * axes.size(), pads.size());

  Value x = c[0];
  Sizes before(x.rank(), 0);
  Sizes after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {  // A negative amount cuts.
    const Size& first = pads[i];
    const Size& last = pads[axes.size() + i];
    x = slice(x, axes[i], max(0 - first, 0), x.size(axes[i]) + min(first, 0) + min(last, 0));
    before[resolve_axis(axes[i], x.rank())] = max(first, 0);
    after[resolve_axis(axes[i], x.rank())] = max(last, 0);
  }
  if (c.has_input(2) && !is_float(x.dtype()) && std::abs(c.number(2)) >= 0x1p53) {
    fail("an integer value of 2^53 or more is not supported");
  }
  return pad(x, before, after, c.has_input(2) ? c.number(2) : c.real("value", 0));
}

constexpr Operator kOperators[] = {
    {"Concat",
     [](Call& c) -> Replacement { return concatenate(c.inputs(), c.get<std::int64_t>("axis")); }},
    {"Constant", convert_constant},
    {"ConstantOfShape", convert_constant_of_shape},
    {"Expand", convert_expand},
    {"Flatten", convert_flatten},
    {"Gather", [](Call& c) -> Replacement { return gather(c[0], c[1], c.integer("axis", 0)); }},
    {"Pad", convert_pad},
    {"Range", convert_range},
    {"Reshape", convert_reshape},
    {"Shape", convert_shape},
    {"Size", [](Call& c) -> Replacement { return to_value(c[0].type().count()); }},
    {"Slice", convert_slice},
    {"Split", convert_split},
    {"Squeeze", convert_squeeze},
    {"Transpose", convert_transpose},
    {"Unsqueeze", convert_unsqueeze},
};

}  // namespace

std::span<const Operator> tensor_operators() { return kOperators; }

}  // namespace spool::onnx
