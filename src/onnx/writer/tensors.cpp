// Views, movement, indexing, reductions and order.
#include <algorithm>

#include "graph/trace.hpp"
#include "onnx/writer/convert.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"
#include "primitives/gather.hpp"
#include "primitives/map.hpp"

namespace spool::onnx::writer {
namespace {

using primitives::Fold;

constexpr std::int64_t kYes = 1;

/// The axes of size 1 without which `longer` is `shorter`; none if there are no such.
Ints extra_ones(const Sizes& longer, const Sizes& shorter) {
  Ints axes;
  auto next = shorter.begin();
  for (const std::int64_t axis : ops::all_axes(longer.size())) {
    if (next != shorter.end() && *next == longer.begin()[axis]) {
      ++next;
    } else if (longer.begin()[axis] == 1) {
      axes.push_back(axis);
    } else {
      return {};
    }
  }
  return next == shorter.end() ? axes : Ints();
}

/// Where it can, it takes a form that needs no sizes computed at run time.
Replacement convert_reshape(const Node& node) {
  Value x = node.inputs[0];
  while (x.node().is(ops::kReshape)) x = x.node().inputs[0];
  const Type& type = node.types[0];
  const Sizes from = x.sizes();
  Sizes to = type.sizes();
  if (from == to) return x;
  if (const Ints axes = extra_ones(to, from); !axes.empty())
    return moved("Unsqueeze", {x, integers(axes)}, type);
  if (const Ints axes = extra_ones(from, to); !axes.empty())
    return moved("Squeeze", {x, integers(axes)}, type);
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis].is_constant() && to[axis] != 0) continue;
    if (axis >= from.size() || from[axis] != to[axis])
      return moved("Reshape", {x, integers(type.sizes())}, type, {{"allowzero", kYes}});
    to[axis] = 0;  // As it was.
  }
  return moved("Reshape", {x, integers(to)}, type);
}

Replacement convert_transpose(const Node& node) {
  return moved("Transpose", node.inputs, node.types[0],
               {{"perm", node.attributes.integers("order")}});
}

Replacement convert_broadcast(const Node& node) {
  const Value& x = node.inputs[0];
  Sizes sizes = node.arguments;
  // ONNX Runtime's optimiser takes an Expand to 0 for one that does nothing.
  if (product(sizes) == 0) return reshape(constant(Tensor::zeros(x.dtype(), {0})), sizes);
  for (std::int64_t back = 1; back <= std::ssize(x.type().axes); ++back) {
    if (sizes.end()[-back] == x.size(-back)) sizes.end()[-back] = 1;
  }
  return computed("Expand", {x, integers(sizes)}, node.types[0]);
}

/// One that runs backward is one that runs forward, reversed: an end of -1 would be misread.
Replacement convert_slice(const Node& node) {
  const Value& x = node.inputs[0];
  const std::int64_t axis = node.attributes.integer("axis");
  const std::int64_t step = node.attributes.integer("step");
  const Size& start = node.arguments[0];
  const Size& count = node.arguments[1];
  const auto sliced = [&](const Value& whole, const Size& first, const Size& end, std::int64_t by) {
    Values inputs{whole};
    for (const Size& bound : Sizes{first, end, axis, by}) inputs.push_back(integers(Sizes{bound}));
    return moved("Slice", inputs, node.types[0]);
  };
  if (step < 0) {
    const Value forward = ops::narrow(x, axis, start + (count - 1) * step, count, -step);
    return sliced(forward, -1, -INT64_MAX, -1);
  }
  const Size end = start + count * step;
  return sliced(x, start, end == x.size(axis) ? INT64_MAX : end, step);
}

Replacement convert_diagonal(const Node& node) {
  const Value& x = node.inputs[0];
  return take(flatten(x, -2), ops::indices_up_to(x.size(-2)) * (x.size(-1) + 1), -1);
}

Replacement convert_element(const Node& node) {
  const Value& x = node.inputs[0];
  if (x.type().count() == 1) return reshape(x, {});
  return take(flatten(x), to_value(node.arguments[0]), 0);
}

/// Before the compiler has fused any, a map is a size or the positions along an axis.
Replacement convert_map(const Node& node) {
  const Type& type = node.types[0];
  if (const std::optional<Size> size = ops::size_held_by(node.result())) {
    if (size->is_constant()) return constant(Tensor::scalar(size->value()));
    return squeeze(integers(Sizes{*size}), 0);
  }
  const std::vector<Step>& steps = node.attributes.expression("body").steps;
  if (steps.size() != 1 || steps[0].op != ScalarOp::kIndex) return {};
  Sizes line(type.rank() - steps[0].which(), 1);
  line[0] = type.axes[steps[0].which()].size;
  const Value range = moved("Range", {to_value(0), to_value(line[0]), to_value(1)},
                            Type::with_sizes(DType::kI64, {line[0]}));
  return broadcast_to(reshape(range, line), type.sizes());
}

Replacement convert_concat(const Node& node) {
  return moved("Concat", node.inputs, node.types[0], {{"axis", node.attributes.integer("axis")}});
}

/// x, with `step - 1` of the value between neighbours.
Value spaced(const Value& x, std::int64_t axis, std::int64_t step, double value) {
  const Value column = expand_dims(x, axis + 1);
  Sizes sizes = column.sizes();
  sizes.begin()[axis + 1] = step;
  const Value rows =
      ops::spread(column, Sizes(sizes.size(), 0), Ints(sizes.size(), 1), sizes, value);
  return ops::narrow(merge(rows, Ints{axis, axis + 1}), axis, 0,
                     max((x.size(axis) - 1) * step + 1, 0));
}

Replacement convert_pad(const Node& node) {
  Value x = node.inputs[0];
  const Type& type = node.types[0];
  const double value = node.attributes.real("value");
  Sizes pads = node.arguments;
  for (const std::int64_t axis : ops::all_axes(x.rank())) {
    const std::int64_t step = node.attributes.integers("steps").begin()[axis];
    if (step > 1) x = spaced(x, axis, step, value);
    pads.begin()[std::ssize(type.axes) + axis] =
        type.size(axis) - x.size(axis) - pads.begin()[axis];
  }
  if (pads == Sizes(pads.size(), 0)) return x;
  return computed("Pad", {x, integers(pads), ops::scalar(type.dtype, value)}, type);
}

bool skips_negatives(const Node& node) {
  return primitives::negative_of(node.attributes) == primitives::Negative::kSkipped;
}

Replacement convert_gather(const Node& node) {
  const Value& table = node.inputs[0];
  const Value& indices = node.inputs[1];
  const Type& type = node.types[0];
  const std::int64_t axis = node.attributes.integer("axis");
  const bool by_element = node.attributes.flag("elements");
  if (const std::optional<Scalar> held = ops::filling(table); held && by_element) {
    // It only checks its indices. A runtime would store all of the table, so one line stands in.
    const Value line = broadcast_to(constant(filled(type.dtype, {}, *held)), {table.size(axis)});
    if (!skips_negatives(node)) return take(line, indices, 0);
  }
  const auto gathered = [&](const Value& at) {
    return moved(by_element ? "GatherElements" : "Gather", {table, at}, type, {{"axis", axis}});
  };
  if (!skips_negatives(node)) return gathered(indices);
  Sizes sizes = indices.sizes();
  if (!by_element) sizes.insert(sizes.end(), table.rank() - 1 - static_cast<std::size_t>(axis), 1);
  return where(reshape(less(indices, 0), sizes), ops::scalar(type.dtype, 0),
               gathered(maximum(indices, 0)));
}

/// Always by element, which runtimes do in order. What is skipped goes to one more place.
Replacement convert_scatter(const Node& node) {
  static const std::map<std::string, std::string> kReductions{
      {"replace", "none"}, {"sum", "add"}, {"product", "mul"}, {"max", "max"}, {"min", "min"}};
  Value table = node.inputs[0];
  Value indices = node.inputs[1];
  Value updates = node.inputs[2];
  const std::int64_t axis = node.attributes.integer("axis");
  const Size size = table.size(axis);
  Sizes sizes = table.sizes();
  if (skips_negatives(node)) {
    sizes.begin()[axis] = size + 1;
    table = ops::spread(table, Sizes(sizes.size(), 0), Ints(sizes.size(), 1), sizes);
    indices = maximum(indices, -1);
  }
  if (!node.attributes.flag("elements")) {
    Sizes line(table.rank() - static_cast<std::size_t>(axis), 1);
    sizes.begin()[axis] = line[0] = indices.type().count();
    indices = broadcast_to(reshape(indices, line), sizes);
    updates = reshape(updates, sizes);
  }
  const std::string& reduction = kReductions.at(node.attributes.text("fold"));
  if (reduction != "none") {
    table = ops::widened(table);
    updates = ops::widened(updates);
  }
  const Value result = moved("ScatterElements", {table, indices, updates}, table.type(),
                             {{"axis", axis}, {"reduction", reduction}});
  return ops::narrow(cast(result, node.types[0].dtype), axis, 0, size);
}

/// For an operator whose order matters: a u64 as the i64 that is 2^63 less, and back.
Value with_top_bit_flipped(const Value& x, DType dtype) {
  return ops::cast_overflowing(bitwise_xor(ops::cast_overflowing(x, DType::kI64), INT64_MIN),
                               dtype);
}

Value identity_of(Fold fold, DType dtype) {
  return constant(filled(dtype, {}, primitives::identity(fold, dtype)));
}

Value reduced(const Value& x, Fold fold, const Ints& axes, const Type& type) {
  static constexpr std::array kNames{"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"};
  const bool is_extreme = fold == Fold::kMax || fold == Fold::kMin;
  if (type.dtype == DType::kU64) {
    const auto recast = is_extreme ? with_top_bit_flipped : ops::cast_overflowing;
    return recast(reduced(recast(x, DType::kI64), fold, axes, {DType::kI64, type.axes}),
                  type.dtype);
  }
  Value y = computed(kNames[static_cast<std::size_t>(fold)], {x, integers(axes)}, type);
  const Size count = product(ops::permuted<Size>(x.sizes(), axes));
  if (!is_extreme || is_float(type.dtype) || surely_less(0, count)) return y;
  // For no integers, a runtime may give 0, or the end of the wider type.
  return where(equal(to_value(count), 0), identity_of(fold, type.dtype), y);
}

Replacement convert_reduce(const Node& node) {
  const Type& kept = node.types[0];
  Ints axes;
  for (const std::int64_t axis : ops::all_axes(kept.rank())) {
    if (kept.size(axis) == node.inputs[0].size(axis)) continue;
    if (kept.size(axis) != 1) return {};  // Only a call can tell whether it is folded.
    axes.push_back(axis);
  }
  Values results = node.inputs;
  if (axes.empty()) return results;
  for (Value& x : results)
    x = reduced(x, primitives::fold_of(node.attributes), axes, {x.dtype(), kept.axes});
  return results;
}

/// ONNX has only the running sum. The others are loops.
Replacement convert_cumulate(const Node& node) {
  const Value& x = node.inputs[0];
  const std::int64_t axis = node.attributes.integer("axis");
  const Fold fold = primitives::fold_of(node.attributes);
  if (fold == Fold::kSum) {
    const Value terms = x.dtype() == DType::kU64 ? ops::cast_overflowing(x, DType::kI64) : x;
    return ops::cast_overflowing(computed("CumSum", {terms, to_value(axis)}, terms.type()),
                                 x.dtype());
  }
  Sizes row = x.sizes();
  row.erase(row.begin() + axis);
  const Value none = identity_of(fold, x.dtype());
  const Trace trace;
  const Values results = ops::iterate(
      x.size(axis), {broadcast_to(none, row)}, [&](const Value& i, const Values& so_far) {
        const Value next = take(x, i, axis);
        if (fold == Fold::kProduct) return Values(2, so_far[0] * next);
        return Values(2, fold == Fold::kMax ? maximum(so_far[0], next) : minimum(so_far[0], next));
      });
  return ops::move_axis(results[1], 0, axis);
}

Replacement convert_sort(const Node& node) {
  const Type& type = node.types[0];
  const bool descending = node.attributes.flag("descending");
  Value keys = node.inputs[0];
  if (keys.dtype() == DType::kU64) keys = with_top_bit_flipped(keys, DType::kI64);
  if (keys.dtype() == DType::kU32) keys = cast(keys, DType::kI64);
  if (node.arguments[0] == 1) {
    const std::int64_t last = std::ssize(type.axes) - 1;
    return moved(descending ? "ArgMax" : "ArgMin", {keys}, type, {{"axis", last}});
  }
  return make_typed(kOperator, {keys, integers(node.arguments)}, {},
                    {{keys.dtype(), type.axes}, type}, {},
                    {{"op_type", "TopK"}, {"largest", descending ? kYes : 0}})[1];
}

constexpr Converter kTensorConverters[] = {
    {"broadcast_to", convert_broadcast},
    {"concatenate", convert_concat},
    {"cumulate", convert_cumulate},
    {"diagonal", convert_diagonal},
    {"element", convert_element},
    {"gather", convert_gather},
    {"map", convert_map},
    {"pad", convert_pad},
    {"reduce", convert_reduce},
    {"reshape", convert_reshape},
    {"scatter", convert_scatter},
    {"slice", convert_slice},
    {"sort", convert_sort},
    {"transpose", convert_transpose},
};

}  // namespace

Replacement convert_tensors(const Node& node) { return convert_by(kTensorConverters, node); }

}  // namespace spool::onnx::writer
