// The linear layer, and how weights find their axes.
#include "ops/linear.hpp"

#include <spool/ops/products.hpp>

#include <algorithm>

#include "core/text.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// `result`, for a reader that may run only if the two axes are equal in size.
Value if_equal(const Value& result, const Value& a, std::int64_t a_axis, const Value& b,
               std::int64_t b_axis) {
  if (a.size(a_axis) == b.size(b_axis)) return result;
  ops::expect_equal(a, a_axis, b, b_axis);
  return ops::require(result, {b.size(b_axis), a.size(a_axis),
                               ops::mention(a, a_axis) + " must equal " + ops::mention(b, b_axis)});
}

/// The axes of a weight that `linear` sums over. Without a choice, it is the last.
Ints summed_axes(const Value& weight, const Value& x, const AxisRefs& over) {
  if (over.given) return ops::positions(weight, over);
  if (ops::name_of(weight, -1).empty()) {
    if (weight.rank() != 2) fail("{} must be [out, in], or have names", ops::mention(weight));
    return {1};
  }
  Ints shared = ops::all_axes(weight.rank());
  std::erase_if(shared,
                [&](std::int64_t axis) { return !ops::has_axis(x, ops::name_of(weight, axis)); });
  return shared.empty() ? ops::last_axes(weight, 1) : shared;
}

/// x, bare, with these axes merged into a last one.
Value merged_last(const Value& x, const Ints& axes) {
  Ints order = ops::other_axes(x, axes);
  Sizes sizes = ops::permuted<Size>(x.sizes(), order);
  order.insert(order.end(), axes.begin(), axes.end());
  sizes.push_back(product(ops::permuted<Size>(x.sizes(), axes)));
  return reshape(transpose(ops::bare(x), order), sizes);
}

}  // namespace

namespace ops {

Value fitted(const Value& operand, const Value& x, const Ints& axes) {
  const Type wanted{operand.dtype(), permuted<Axis>(x.type().axes, axes)};
  if (operand.rank() != axes.size())
    fail("{} must be {}, to go with {}", mention(operand), wanted, mention(x));
  Ints order(axes.size(), -1);
  for (std::size_t i = 0; i < axes.size() && has_names(operand); ++i) {
    if (!wanted.axes[i].name.empty()) order[i] = position(operand, wanted.axes[i].name);
  }
  for (const std::int64_t axis : other_axes(operand, order)) *std::ranges::find(order, -1) = axis;

  Value result = std::ranges::is_sorted(order) ? bare(operand) : transpose(bare(operand), order);
  for (std::size_t i = 0; i < axes.size(); ++i)
    result = if_equal(result, x, axes[i], operand, order[i]);
  return result;
}

std::int64_t axis_read_by(const Value& weight, std::int64_t axis, const Value& x,
                          std::int64_t fallback) {
  const std::string& name = name_of(weight, axis);
  return name.empty() ? position(x, fallback) : position(x, name);
}

Ints axes_read_by(const Value& weight, const Ints& axes, const Value& x) {
  Ints read(axes.size());
  std::int64_t last = std::ssize(x.type().axes);
  for (std::size_t i = axes.size(); i-- > 0;) {
    const std::string& name = name_of(weight, axes[i]);
    const Size& size = weight.size(axes[i]);
    if (has_axis(x, name)) {
      read[i] = position(x, name);
      continue;
    }
    read[i] = --last;
    if (name.empty()) continue;
    if (last < 0 || !name_of(x, last).empty() || surely_differ(x.size(last), size)) {
      fail(
          "{} has no axis {}, nor one of size {} without a name at its end; name axes with "
          "`with_axes` or `rename`",
          mention(x), quote(name), size);
    }
  }
  if (last < 0) fail("{} must have at least {} axes", mention(x), axes.size());
  return positions(x, read);
}

void expect_type_of(const Values& weights, const Value& x) {
  for (const Value& weight : weights) {
    if (weight && weight.dtype() != x.dtype()) {
      fail("the input holds {}, not the {} of {}; convert it with `cast`", x.dtype(),
           weight.dtype(), mention(weight));
    }
  }
}

Ints last_axes(const Value& x, std::size_t count) {
  if (count > x.rank()) fail("{} must have at least {} axes", mention(x), count);
  const Ints all = all_axes(x.rank());
  return {all.end() - static_cast<std::ptrdiff_t>(count), all.end()};
}

Ints other_axes(const Value& x, const Ints& listed) {
  Ints others = all_axes(x.rank());
  std::erase_if(others, [&](std::int64_t axis) { return std::ranges::count(listed, axis) > 0; });
  return others;
}

}  // namespace ops

Value linear(const Value& x, const Value& weight, const Value& bias, const AxisRefs& over) {
  return ops::written("linear", {x, weight, bias}, [&] {
    const Ints summed = summed_axes(weight, x, over);
    const Ints outs = ops::other_axes(weight, summed);
    const Ints read = ops::axes_read_by(weight, summed, x);
    ops::expect_type_of({weight, bias}, x);
    Value matrix = merged_last(weight, summed);
    for (std::size_t i = 0; i < read.size(); ++i)
      matrix = if_equal(matrix, x, read[i], weight, summed[i]);

    Type result{x.dtype(), ops::permuted<Axis>(x.type().axes, ops::other_axes(x, read))};
    const std::vector<Axis> made = ops::permuted<Axis>(weight.type().axes, outs);
    for (const Axis& axis : made) {
      if (!axis.name.empty() && ops::find_axis(result.axes, axis.name))
        fail("{} has an axis {} already", ops::mention(x), quote(axis.name));
      result.axes.push_back(axis);
    }
    // The bias is added before the result is split, so that it joins the product's kernel.
    matrix = reshape(matrix, {Type{x.dtype(), made}.count(), matrix.size(-1)});
    const Value y = matmul(merged_last(x, read), ops::transpose_matrices(matrix));
    return reshape(bias ? y + flatten(ops::fitted(bias, weight, outs)) : y, result.axes);
  });
}

}  // namespace spool
