#include "ops/movement.hpp"

#include "ops/views.hpp"

namespace spool {
namespace {

Values grad_of_concat(const Backward& b) {
  const std::int64_t axis = b.node.attributes.integer("axis");
  Values parts;
  Size start = 0;
  for (const Value& input : b.node.inputs) {
    parts.push_back(ops::narrow(b.dy(), axis, start, input.size(axis)));
    start = start + input.size(axis);
  }
  return parts;
}

Values grad_of_pad(const Backward& b) {
  Value inside = b.dy();
  for (const std::int64_t axis : ops::all_axes(inside.rank())) {
    const auto at = static_cast<std::size_t>(axis);
    inside = ops::narrow(inside, axis, b.node.arguments[at], b.input(0).size(axis),
                         b.node.attributes.integers("steps")[at]);
  }
  return {inside};
}

Value pad_transposed(const Node& node, const Values& inputs, const Ints& order) {
  const Ints undo = ops::inverse(order);
  const std::span<const Size> arguments = node.arguments;
  return ops::spread(inputs[0], ops::permuted(arguments.first(order.size()), undo),
                     ops::permuted<std::int64_t>(node.attributes.integers("steps"), undo),
                     ops::permuted(arguments.last(order.size()), undo),
                     node.attributes.real("value"));
}

const Op kPad{.name = "pad",
              .primitive = &primitives::kPad,
              .grad = grad_of_pad,
              .transposed = pad_transposed};

}  // namespace

namespace ops {

const Op kConcat{.name = "concatenate",
                 .primitive = &primitives::kConcat,
                 .grad = grad_of_concat,
                 .transposed = remake_along_axis};

Value spread(const Value& x, const Sizes& before, const Ints& steps, const Sizes& sizes,
             double value) {
  if (sizes == x.sizes() && before == Sizes(x.rank(), 0)) return x;
  Sizes arguments = before;
  arguments.insert(arguments.end(), sizes.begin(), sizes.end());
  return make(kPad, {x}, {{"steps", steps}, {"value", value}}, std::move(arguments));
}

Value filled_up(const Value& x, std::int64_t axis, const Size& size, double value) {
  Sizes sizes = x.sizes();
  sizes[resolve_axis(axis, x.rank())] = size;
  return spread(x, Sizes(x.rank(), 0), Ints(x.rank(), 1), sizes, value);
}

Value in_runs(const Value& x, std::int64_t axis, std::int64_t run) {
  const Size runs = (x.size(axis) + (run - 1)) / run;
  return split(filled_up(x, axis, runs * run), axis, {runs, run});
}

Value remake_along_axis(const Node& node, const Values& inputs, const Ints& order) {
  const std::int64_t axis = order[static_cast<std::size_t>(node.attributes.integer("axis"))];
  return make(*node.op, inputs, node.attributes.with("axis", axis), node.arguments);
}

}  // namespace ops
}  // namespace spool
