#include "ops/reduce.hpp"

#include "ops/views.hpp"

namespace spool {
namespace {

Value reduce(std::string fold, const Values& xs, const Sizes& kept) {
  Expression body;
  for (const Value& x : xs) {
    body.results.push_back(body.add_leaf(ScalarOp::kInput, x.dtype(), body.results.size()));
  }
  Sizes arguments = xs[0].sizes();
  arguments.insert(arguments.end(), kept.begin(), kept.end());
  return make(ops::kReduce, xs,
              {{"body", std::move(body)}, {"fold", std::move(fold)}, {"rank", std::ssize(kept)}},
              std::move(arguments));
}

Value reduce_axes(const std::string& fold, const Value& x, const std::optional<Ints>& listed,
                  bool keepdims) {
  const Ints axes = listed.value_or(ops::all_axes(x.rank()));
  const std::vector<bool> folded =
      SourceScope::check(fold, [&] { return ops::axis_set(axes, x.rank()); });
  Sizes kept = x.sizes();
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (folded[axis]) kept[axis] = 1;
  }
  const Value reduced = reduce(fold, {x}, kept);
  return keepdims ? reduced : squeeze(reduced, axes);
}

Values grad_of_reduce(const Backward& b) {
  Values gradients(b.gradients.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Value& dy = b.gradients[i];
    const Value& x = b.input(i);
    if (!dy) continue;
    if (b.node.attributes.text("fold") == "sum") {
      gradients[i] = broadcast_to(dy, x.sizes());
    } else if (b.node.attributes.text("fold") == "product") {
      // The product of the others, which dividing by x would not give where x is 0.
      const Value is_zero = equal(x, 0);
      const Value ones = cast(is_zero, x.dtype());
      const Value factors = where(is_zero, 1, x);
      const Value others = reduce("product", {factors}, dy.sizes()) / factors;
      gradients[i] = where(equal(ops::sum_to(ones, dy.sizes()), ones), dy * others, 0);
    } else {  // Those that tie for the extreme share its gradient equally.
      const Value won = cast(equal(x, b.node.result(i)), x.dtype());
      gradients[i] = won * (dy / ops::sum_to(won, dy.sizes()));
    }
  }
  return gradients;
}

Value reduce_transposed(const Node& node, const Values& inputs, const Ints& order) {
  return reduce(node.attributes.text("fold"), inputs,
                ops::permuted<Size>(node.types[0].sizes(), ops::inverse(order)));
}

}  // namespace

namespace ops {

const Op kReduce{.name = "reduce",
                 .primitive = &primitives::kReduce,
                 .grad = grad_of_reduce,
                 .transposed = reduce_transposed};

Values sums_to(const Values& xs, const Sizes& sizes) {
  Sizes kept = sizes;
  kept.insert(kept.begin(), xs[0].rank() - sizes.size(), 1);
  Values sums = kept == xs[0].sizes() ? xs : reduce("sum", xs, kept).node().results();
  for (Value& each : sums) each = reshape(each, sizes);
  return sums;
}

Value prod(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  return reduce_axes("product", x, axes, keepdims);
}

Value sum_to(const Value& x, const Sizes& sizes) { return sums_to({x}, sizes)[0]; }

}  // namespace ops

Value sum(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  return reduce_axes("sum", x, axes, keepdims);
}

Value amax(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  return reduce_axes("max", x, axes, keepdims);
}

Value amin(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  return reduce_axes("min", x, axes, keepdims);
}

Value mean(const Value& x, const std::optional<Ints>& axes, bool keepdims) {
  // A narrow float would overflow in the sum, and an integer's mean is not an integer.
  const DType wide = x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const Value total = sum(cast(x, wide), axes, keepdims);
  Size count = 1;
  for (const std::int64_t axis : axes.value_or(ops::all_axes(x.rank())))
    count = count * x.size(axis);
  return cast(total / to_value(count, wide), is_float(x.dtype()) ? x.dtype() : wide);
}

}  // namespace spool
