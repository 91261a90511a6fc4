#include "ops/movement.hpp"

#include <algorithm>

#include "ops/views.hpp"

namespace spool {
namespace {

Attributes along(std::string_view operation, const Value& x, std::int64_t axis) {
  const std::size_t resolved =
      SourceScope::check(operation, [&] { return resolve_axis(axis, x.rank()); });
  return {{"axis", static_cast<std::int64_t>(resolved)}};
}

Values grad_of_concat(const Backward& b) {
  const std::int64_t axis = b.node.attributes.integer("axis");
  Values parts;
  Size start = 0;
  for (const Value& input : b.node.inputs) {
    parts.push_back(slice(b.dy(), axis, start, input.size(axis)));
    start = start + input.size(axis);
  }
  return parts;
}

Values grad_of_pad(const Backward& b) {
  Value inside = b.dy();
  for (const std::int64_t axis : ops::all_axes(inside.rank())) {
    const auto at = static_cast<std::size_t>(axis);
    inside = slice(inside, axis, b.node.arguments[at], b.input(0).size(axis),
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

const Op kBitcast{.name = "bitcast", .primitive = &primitives::kCopy};

Values grad_of_gather(const Backward& b) {
  return {make(ops::kScatter, {full(b.input(0).type(), 0), b.input(1), b.dy()},
               b.node.attributes.with("fold", std::string("sum"))),
          {}};
}

/// Of updates that replace one another, each gets the gradient, as in PyTorch.
Values grad_of_scatter(const Backward& b) {
  const std::string& fold = b.node.attributes.text("fold");
  const Value d_updates = gather(b.dy(), b.input(1), b.node.attributes.integer("axis"));
  if (fold == "sum") return {b.dy(), {}, d_updates};
  if (fold != "replace") fail("a scatter by {} has no gradient", fold);
  return {remake(b.node, {b.dy(), b.input(1), full(b.input(2).type(), 0)}), {}, d_updates};
}

}  // namespace

namespace ops {

const Op kConcat{.name = "concatenate",
                 .primitive = &primitives::kConcat,
                 .grad = grad_of_concat,
                 .transposed = remake_along_axis};

const Op kGather{.name = "gather", .primitive = &primitives::kGather, .grad = grad_of_gather};

const Op kScatter{.name = "scatter", .primitive = &primitives::kScatter, .grad = grad_of_scatter};

Value bitcast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::kBool) return cast(bitcast(x, DType::kU8), dtype);
  return make(kBitcast, {x}, {{"as", std::string(to_string(dtype))}});
}

Value spread(const Value& x, const Sizes& before, const Ints& steps, const Sizes& sizes,
             double value) {
  if (sizes == x.sizes() && before == Sizes(x.rank(), 0)) return x;
  Sizes arguments = before;
  arguments.insert(arguments.end(), sizes.begin(), sizes.end());
  return make(kPad, {x}, {{"steps", steps}, {"value", value}}, std::move(arguments));
}

Value remake_along_axis(const Node& node, const Values& inputs, const Ints& order) {
  const std::int64_t axis = order[static_cast<std::size_t>(node.attributes.integer("axis"))];
  return make(*node.op, inputs, node.attributes.with("axis", axis), node.arguments);
}

}  // namespace ops

Value concatenate(const Values& parts, std::int64_t axis) {
  SourceScope::check("concatenate", [&] {
    if (parts.empty()) fail("it needs at least one tensor");
  });
  Attributes attributes = along("concatenate", parts[0], axis);
  return parts.size() == 1 ? parts[0] : make(ops::kConcat, parts, std::move(attributes));
}

Value pad(const Value& x, const Sizes& before, const Sizes& after, double value) {
  Sizes sizes = x.sizes();
  SourceScope::check("pad", [&] {
    if (before.size() != x.rank() || after.size() != x.rank()) {
      fail("it needs {} amounts before and after, not {} and {}", x.rank(), before.size(),
           after.size());
    }
  });
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    sizes[axis] = before[axis] + sizes[axis] + after[axis];
  }
  return ops::spread(x, before, Ints(x.rank(), 1), sizes, value);
}

Value gather(const Value& x, const Value& indices, std::int64_t axis) {
  return make(ops::kGather, {x, indices}, along("gather", x, axis));
}

}  // namespace spool
