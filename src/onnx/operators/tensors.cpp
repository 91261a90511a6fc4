// Operators that make tensors, reshape them, or move their elements.
#include <algorithm>
#include <cmath>

#include "graph/trace.hpp"
#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// Exporters write "to the end" as a huge number.
constexpr std::int64_t kEndless = Trace::kEndless;

Sizes as_sizes(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

Size at_least_zero(const Call& c, const Size& size) {
  return c.scope().context.known.is_never_negative(size) ? size : max(size, 0);
}

Replacement convert_constant(Call& c) {
  const auto copied = [&]<class T>(const std::vector<T>& values) {  // At each call of a function.
    c.scope().context.count_constant(kDTypeOf<T>, {std::ssize(values)});
    return constant_list(values);
  };
  if (const auto value = c.find<std::int64_t>("value_int")) return constant(Tensor::scalar(*value));
  if (const auto value = c.find<float>("value_float")) return constant(Tensor::scalar(*value));
  if (const auto values = c.find<Ints>("value_ints")) return copied(*values);
  if (const auto values = c.find<std::vector<float>>("value_floats")) return copied(*values);
  if (const auto tensor = c.find<Tensor>("value")) return constant(*tensor);
  if (const auto tensor = c.find<Tensor>("sparse_value")) return constant(*tensor);
  if (c.find<std::string>("value_string") || c.find<std::vector<std::string>>("value_strings"))
    fail("strings are not supported");
  fail("it has no value");
}

Replacement convert_constant_of_shape(Call& c) {
  const Tensor value = c.find<Tensor>("value").value_or(Tensor::scalar(0.0F));
  return broadcast_to(constant(value.reshaped({})), c.sizes(0));
}

const Type& tensor_type(const Value& x) {
  if (x.type().is_list) fail("{} is a list, not a tensor", quote(x.name()));
  return x.type();
}

Replacement convert_shape(Call& c) {
  const auto rank = std::ssize(tensor_type(c[0]).axes);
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
Size steps_between(const Call& c, const Size& start, const Size& end, std::int64_t step) {
  if (step == 0) fail("the step is 0");
  const Size distance = step > 0 ? end - start : start - end;
  return (at_least_zero(c, distance) + (std::abs(step) - 1)) / std::abs(step);
}

/// The number as a size, if it is whole and follows from constants and sizes.
std::optional<Size> whole_number(const Call& c, Value number) {
  if (is_float(number.dtype()) && ops::is(number, ScalarOp::kCast))
    number = number.node().inputs[0];
  if (const std::optional<Scalar> held = ops::filling(number); held && is_float(number.dtype())) {
    const double real = held->real();
    if (real != std::floor(real) || std::abs(real) > kEndless) return std::nullopt;
    return static_cast<std::int64_t>(real);
  }
  const std::optional<Sizes> known = c.scope().context.known.find(number);
  return known ? std::optional(known->front()) : std::nullopt;
}

/// span / step rounded up, as i64. The remainder is exact where a quotient of floats is not.
Value steps_within(const Value& span, const Value& step) {
  const Value is_stuck = equal(step, 0);
  const Value stride = where(is_stuck, 1, step);
  const Value rest = fmod(span, stride);
  const Value whole = is_float(span.dtype())
                          ? round((where(isinf(span), span, span - rest)) / stride)
                          : ops::div_truncating(span, stride);
  const Value has_part = where(less(stride, 0), less(rest, 0), greater(rest, 0));
  const Value steps = ops::cast_saturating(whole + cast(has_part, whole.dtype()), DType::kI64);
  return where(logical_and(is_stuck, greater(span, 0)), INT64_MAX, steps);
}

Replacement convert_range(Call& c) {
  c.ignore("stash_type");  // Narrow floats are always computed in f32.
  const Value start = ops::widened(reshape(c[0], {}));
  const Value end = ops::widened(reshape(c[1], {}));
  const Value step = ops::widened(reshape(c[2], {}));
  const auto first = whole_number(c, start);
  const auto last = whole_number(c, end);
  const auto stride = whole_number(c, step);
  Size count;
  if (first && last && stride && stride->is_constant() && *stride != INT64_MIN) {
    count = steps_between(c, *first, *last, stride->value());
  } else {
    count = max(c.size_of(steps_within(end - start, step)), 0);
  }
  const Value steps = ops::require(
      ops::indices_up_to(count, start.dtype()),
      {first && last && stride && stride->is_constant() && *stride != 0 ? 1
                                                                        : is_less(count, kEndless),
       1, "the range has no end"});
  return cast(steps * step + start, c[0].dtype());
}

Replacement convert_eye_like(Call& c) {
  if (c[0].rank() != 2) fail("it takes a matrix, not {}", c[0].type());
  return eye(c[0].size(0), c[0].size(1), c.integer("k", 0), c.dtype("dtype", c[0].dtype()));
}

Replacement convert_trilu(Call& c) {
  return trilu(c[0], c.has_input(1) ? c.size(1) : 0, c.flag("upper", true));
}

/// A size that is read from data may be 0 for "as before", or -1 for "the rest". One that is
/// computed from other sizes is taken as it is, so that what is equal can be seen to be.
Replacement convert_reshape(Call& c) {
  Sizes sizes = c.opset < 5 ? as_sizes(c.get<Ints>("shape")) : c.sizes(1);
  const bool zero_copies = !c.flag("allowzero");
  Sizes is_rest(sizes.size(), 0);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Size& size = sizes[axis];
    if (!size.is_constant() && (!size.symbol_name() || surely_at_most(0, size))) continue;
    is_rest[axis] = is_equal(size, -1);
    if (zero_copies && (axis < c[0].rank() || size == 0))
      size = choose(is_equal(size, 0), c[0].size(static_cast<std::int64_t>(axis)), size);
  }
  if (std::ranges::all_of(is_rest, &Size::is_constant)) return reshape(c[0], sizes);

  Size others = 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    others = others * max(sizes[axis], is_rest[axis]);
  const Size rest = c[0].type().count() / max(others, 1);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (is_rest[axis] != 0) sizes[axis] = max(sizes[axis], is_rest[axis] * rest);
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
  const std::optional<Ints> axes = c.attribute_or_input("axes", 1);
  if (axes && !axes->empty()) return squeeze(c[0], *axes);
  Sizes sizes = c[0].sizes();
  for (const Size& size : sizes) {
    if (size.is_constant() || surely_differ(size, 1)) continue;
    c.scope().context.problems.need(
        size, fmt::format("it is given no axes, so its rank follows from the size {}", size));
  }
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
Size slice_position(const Call& c, const Size& given, const Size& size, const Size& low,
                    const Size& high) {
  if (surely_at_most(kEndless, given)) return high;
  if (surely_at_most(given, -kEndless)) return min(low, high);
  if (given == size) return high;
  if (c.scope().context.known.is_never_negative(given)) return min(given, high);
  return min(max(given + size * is_less(given, 0), low), high);
}

Replacement convert_slice(Call& c) {
  const auto bounds = [&](std::string_view name, std::size_t input) {
    return c.opset >= 10 ? c.sizes(input) : as_sizes(c.get<Ints>(name));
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
    const Size start = slice_position(c, starts[i], size, 0, high);
    const Size end = slice_position(c, ends[i], size, step > 0 ? 0 : -1, high);
    x = ops::narrow(x, axes[i], start, steps_between(c, start, end, step), step);
  }
  return x;
}

Replacement convert_split(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const Size size = c[0].size(axis);
  const auto parts = static_cast<std::int64_t>(c.output_count());
  if (parts == 0 || c.integer("num_outputs", parts) != parts)
    fail("its number of outputs is wrong");
  Sizes lengths = as_sizes(c.find<Ints>("split").value_or(Ints{}));
  const Size count = c.has_input(1) ? c[1].type().count() : std::ssize(lengths);
  if (surely_less(parts, count)) fail("it has {} outputs, and {} lengths", parts, count);
  if (c.has_input(1) && count != 0) lengths = c.lengths(1);
  if (lengths.empty()) {
    lengths.assign(c.output_count(), (size + (parts - 1)) / parts);
    lengths.back() = size - lengths[0] * (parts - 1);
  }
  return ops::cut(c[0], axis, lengths);
}

Replacement convert_tile(Call& c) {
  const Sizes repeats = c.sizes(1);
  if (repeats.size() != c[0].rank())
    fail("it needs {} repeats, not {}", c[0].rank(), repeats.size());
  return tile(c[0], repeats);
}

/// Pads one axis with its own elements.
Value extend(const Value& x, std::int64_t axis, const Size& before, const Size& after,
             const std::string& mode) {
  if (before == 0 && after == 0) return x;
  const Size& size = x.size(axis);
  const Value at = ops::indices_up_to(before + size + after) - to_value(before);
  if (mode == "edge") return take(x, clip(at, 0, to_value(size - 1)), axis);
  if (mode == "wrap") return take(x, remainder(at, to_value(size)), axis);
  const Value period = to_value(2 * (size - 1));
  const Value phase = remainder(at, period);
  return take(x, minimum(phase, period - phase), axis);
}

Replacement convert_pad(Call& c) {
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Sizes pads = c.opset < 11 ? as_sizes(c.get<Ints>("pads")) : c.sizes(1);
  const Ints axes = c.has_input(3) ? c.integers(3) : ops::all_axes(c[0].rank());
  if (pads.size() != 2 * axes.size())
    fail("it needs {} pads, not {}", 2 * axes.size(), pads.size());
  ops::axis_set(axes, c[0].rank());
  const double number = c.real("value", 0);

  Value x = c[0];
  Sizes before(x.rank(), 0);
  Sizes after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {  // A negative amount cuts.
    const std::size_t axis = resolve_axis(axes[i], x.rank());
    before[axis] = at_least_zero(c, pads[i]);
    after[axis] = at_least_zero(c, pads[axes.size() + i]);
    const Size cut = before[axis] - pads[i];
    x = ops::narrow(x, axes[i], cut, x.size(axes[i]) - cut - (after[axis] - pads[axes.size() + i]));
    if (mode != "constant") x = extend(x, axes[i], before[axis], after[axis], mode);
  }
  if (mode != "constant") return x;
  if (!c.has_input(2) || c[2].type().count() == 0) return pad(x, before, after, number);

  const std::optional<Scalar> held = ops::filling(c[2]);
  return pad(x, before, after, held ? constant(filled(c[2].dtype(), {}, *held)) : c[2]);
}

constexpr Operator kTensorOperators[] = {
    {"Concat",
     [](Call& c) -> Replacement { return concatenate(c.inputs(), c.get<std::int64_t>("axis")); }},
    {"Constant", convert_constant},
    {"ConstantOfShape", convert_constant_of_shape},
    {"Expand", convert_expand},
    {"EyeLike", convert_eye_like},
    {"Flatten", convert_flatten},
    {"Identity", [](Call& c) -> Replacement { return Values{c.optional(0)}; }},
    {"Pad", convert_pad},
    {"Range", convert_range},
    {"Reshape", convert_reshape},
    {"Shape", convert_shape},
    {"Size", [](Call& c) -> Replacement { return to_value(tensor_type(c[0]).count()); }},
    {"Slice", convert_slice},
    {"Split", convert_split},
    {"Squeeze", convert_squeeze},
    {"Tile", convert_tile},
    {"Transpose", convert_transpose},
    {"Trilu", convert_trilu},
    {"Unsqueeze", convert_unsqueeze},
};

}  // namespace

const Family kTensorsFamily{"Shapes and movement", kTensorOperators};

}  // namespace spool::onnx
