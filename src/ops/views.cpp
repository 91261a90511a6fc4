#include "ops/views.hpp"

#include <algorithm>
#include <numeric>

#include "ops/create.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"

namespace spool {
namespace {

using Viewed = std::optional<SymbolicView>;
using Requirements = std::vector<Requirement>;

Types infer_reshape(const Infer& op) {
  const Type result{op[0].dtype, op.argument_axes(0, op.arguments.size())};
  if (surely_differ(result.count(), op[0].count())) {
    fail("{} has {} elements, and {} has {}", op.describe(0), op[0].count(), result,
         result.count());
  }
  return {result};
}

Types infer_transpose(const Infer& op) {
  return {{op[0].dtype, ops::permuted<Axis>(op[0].axes, op.attributes.integers("order"))}};
}

Types infer_broadcast(const Infer& op) {
  const Type result{op[0].dtype, op.argument_axes(0, op.arguments.size())};
  op.expect_broadcasts_to(0, result.axes);
  return {result};
}

Viewed view_broadcast(const Node& node, const SymbolicView& from) {
  SymbolicView view{from.offset, node.arguments, Sizes(node.arguments.size(), 0)};
  const std::size_t added = view.sizes.size() - from.sizes.size();
  for (std::size_t axis = 0; axis < from.sizes.size(); ++axis) {
    const Size& size = from.sizes[axis];
    const Size unless_one = size == view.sizes[added + axis] ? 1 : min(max(size - 1, 0), 1);
    view.strides[added + axis] = from.strides[axis] * unless_one;
  }
  return view;
}

Requirements require_broadcast(const Node& node) {
  const Type& from = node.inputs[0].type();
  Requirements all;
  for (std::size_t axis = 0; axis < from.rank(); ++axis) {
    const Size& size = from.axes[axis].size;
    const Size& target = node.arguments[node.arguments.size() - from.rank() + axis];
    if (size == 1 || size == target) continue;
    // Not `broadcast(size, target)`, which takes for granted what is to be checked here.
    const Size differs_from_one = min(max(size - 1, 1 - size), 1);
    all.push_back({target + (size - target) * differs_from_one, target,
                   fmt::format("axis {} of {} does not stretch to {}", axis, from, node.types[0])});
  }
  return all;
}

/// What a slice reads. Its arguments are the start and the count.
struct Stretch {
  Stretch(const Attributes& attributes, std::span<const Size> arguments)
      : axis(static_cast<std::size_t>(attributes.integer("axis"))),
        step(attributes.integer("step")),
        start(arguments[0]),
        count(arguments[1]) {}

  Size last() const { return start + (count - 1) * step; }
  Size lowest() const { return step > 0 ? start : last(); }
  /// How far it reaches outside an axis of this size.
  Size overhang(const Size& size) const {
    const Size highest = step > 0 ? last() : start;
    return min(count, 1) * (max(0 - lowest(), 0) + max(highest + 1 - size, 0));
  }

  std::size_t axis;
  std::int64_t step;
  Size start;
  Size count;
};

Types infer_slice(const Infer& op) {
  const Stretch slice(op.attributes, op.arguments);
  if (slice.step == 0) fail("the step is 0");
  Type result = op[0];
  result.axes[slice.axis].size = op.argument_axes(1, 2)[0].size;
  if (surely_differ(slice.overhang(op[0].axes[slice.axis].size), 0)) {
    fail("elements {} to {} are not all on {}", slice.start, slice.last(),
         op.describe({0, op.attributes.integer("axis")}));
  }
  return {result};
}

Viewed view_slice(const Node& node, const SymbolicView& from) {
  const Stretch slice(node.attributes, node.arguments);
  SymbolicView view = from;
  view.offset = from.offset + slice.start * from.strides[slice.axis];
  view.sizes[slice.axis] = slice.count;
  view.strides[slice.axis] = from.strides[slice.axis] * slice.step;
  return view;
}

Requirements require_slice(const Node& node) {
  const Stretch slice(node.attributes, node.arguments);
  const Type& from = node.inputs[0].type();
  return {{slice.overhang(from.axes[slice.axis].size), 0,
           fmt::format("it reaches outside axis {} of {}", slice.axis, from)}};
}

Values grad_of_slice(const Backward& b) {
  const Stretch slice(b.node.attributes, b.node.arguments);
  Sizes before(b.dy().rank(), 0);
  Ints steps(b.dy().rank(), 1);
  before[slice.axis] = max(slice.lowest(), 0);
  steps[slice.axis] = std::abs(slice.step);
  const Value forward =
      slice.step > 0 ? b.dy() : reverse(b.dy(), b.node.attributes.integer("axis"));
  return {ops::spread(forward, before, steps, b.input(0).sizes())};
}

Types infer_diagonal(const Infer& op) {
  Type result = op[0];
  result.axes.pop_back();
  return {result};
}

Viewed view_diagonal(const Node& /*node*/, const SymbolicView& from) {
  SymbolicView view = from;
  view.sizes.pop_back();
  view.strides.pop_back();
  view.strides.back() = view.strides.back() + from.strides.back();
  return view;
}

Values grad_of_diagonal(const Backward& b) {
  const Value& x = b.input(0);
  const Value is_on_it = equal(ops::positions_along(x, -2), ops::positions_along(x, -1));
  return {where(is_on_it, expand_dims(b.dy(), -1), 0)};
}

const Op kDiagonal{
    .name = "diagonal", .infer = infer_diagonal, .view = view_diagonal, .grad = grad_of_diagonal};

}  // namespace

namespace ops {

const Op kReshape{
    .name = "reshape",
    .infer = infer_reshape,
    .view = [](const Node& node,
               const SymbolicView& from) { return from.reshaped(node.arguments); },
    .grad = [](const Backward& b) { return Values{reshape(b.dy(), b.input(0).sizes())}; },
    .requirements =
        [](const Node& node) {
          const Type& from = node.inputs[0].type();
          return Requirements{
              {from.count(), node.types[0].count(),
               fmt::format("{} and {} differ in their number of elements", from, node.types[0])}};
        },
};

const Op kTranspose{
    .name = "transpose",
    .infer = infer_transpose,
    .view = [](const Node& node, const SymbolicView& from) -> Viewed {
      const Ints& order = node.attributes.integers("order");
      return {
          {from.offset, permuted<Size>(from.sizes, order), permuted<Size>(from.strides, order)}};
    },
    .grad =
        [](const Backward& b) {
          return Values{transpose(b.dy(), inverse(b.node.attributes.integers("order")))};
        },
};

const Op kBroadcast{
    .name = "broadcast_to",
    .infer = infer_broadcast,
    .view = view_broadcast,
    .grad = [](const Backward& b) { return Values{sum_to(b.dy(), b.input(0).sizes())}; },
    .requirements = require_broadcast,
};

const Op kSlice{
    .name = "slice",
    .infer = infer_slice,
    .view = view_slice,
    .grad = grad_of_slice,
    .requirements = require_slice,
    .transposed = remake_along_axis,
};

const Op kRequire{
    .name = "require",
    .infer = [](const Infer& op) { return Types{op[0]}; },
    .view = [](const Node&, const SymbolicView& from) -> Viewed { return from; },
    .grad = [](const Backward& b) { return Values{b.dy()}; },
    .requirements =
        [](const Node& node) {
          return Requirements{
              {node.arguments[0], node.arguments[1], node.attributes.text("message")}};
        },
};

Value require(const Value& x, const Requirement& requirement) {
  const auto& [actual, expected, message] = requirement;
  if (surely_differ(actual, expected)) fail("{} ({} is not {})", message, actual, expected);
  if (actual == expected) return x;
  return make(kRequire, {x}, {{"message", message}}, {actual, expected});
}

Value require_at_most(const Value& x, const Size& low, const Size& high,
                      const std::string& message) {
  if (surely_less(high, low)) fail("{}", message);
  return surely_at_most(low, high) ? x : require(x, {max(low, high), high, message});
}

Ints all_axes(std::size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints inverse(const Ints& order) {
  Ints undone(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    undone[static_cast<std::size_t>(order[axis])] = static_cast<std::int64_t>(axis);
  }
  return undone;
}

std::vector<bool> axis_set(const Ints& axes, std::size_t rank) {
  std::vector<bool> listed(rank);
  for (const std::int64_t axis : axes) {
    if (listed[resolve_axis(axis, rank)]) fail("axis {} is listed twice", axis);
    listed[resolve_axis(axis, rank)] = true;
  }
  return listed;
}

Value move_axis(const Value& x, std::int64_t from, std::int64_t to) {
  const std::int64_t moved = position(x, from);
  Ints order = all_axes(x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + position(x, to), moved);
  return transpose(x, order);
}

Value transpose_matrices(const Value& x) { return move_axis(x, -1, -2); }

Value with_rank(const Value& x, std::size_t rank) {
  if (x.rank() > rank) fail("{} may have at most {} axes", mention(x), rank);
  return expand_dims(x, all_axes(rank - x.rank()));
}

Value narrow(const Value& x, std::int64_t axis, const Size& start, const Size& count,
             std::int64_t step) {
  const std::int64_t along = SourceScope::check("slice", [&] { return position(x, axis); });
  if (count == 1 && step != 0) step = 1;
  if (start == 0 && step == 1 && count == x.size(along)) return x;
  return make(kSlice, {x}, {{"axis", along}, {"step", step}}, {start, count});
}

Value main_diagonal(const Value& x) {
  return make(kDiagonal, {require(x, {x.size(-1), x.size(-2), "a diagonal needs equal sizes"})});
}

Values cut(const Value& x, std::int64_t axis, const Sizes& lengths) {
  const Size total = std::accumulate(lengths.begin(), lengths.end(), Size(0));
  const Value whole = require(x, {total, x.size(axis), "the parts do not add up to the axis"});
  Values results;
  Size start = 0;
  for (const Size& length : lengths) {
    results.push_back(narrow(whole, axis, start, length));
    start = start + length;
  }
  return results;
}

}  // namespace ops
}  // namespace spool
