// The operations that read, write or blank a part of a tensor. All keep its names.
#include <algorithm>
#include <cmath>

#include "graph/trace.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::mention;
using ops::named_like;
using ops::written;

/// A bound of a slice, counted from the front. It may still be out of range.
Size from_front(const Size& bound, const Size& size) {
  const Size tame =
      bound.is_constant() ? std::clamp(bound.value(), -Trace::kEndless, Trace::kEndless) : bound;
  return tame + size * is_less(tame, 0);
}

/// `guarded`, if a number is from 0 up to and including `most`. `what` it is, for an axis of x.
Value require_within(const Value& guarded, const Size& number, const Size& most,
                     std::string_view what, const Value& x, std::int64_t axis) {
  const std::string message =
      fmt::format("{} {} on {} must be from 0 to {}", what, number, mention(x, axis), most);
  return ops::require_at_most(ops::require_at_most(guarded, 0, number, message), number, most,
                              message);
}

/// `guarded`, if a number is not negative.
Value require_natural(const Value& guarded, const Size& number, std::string_view what,
                      const Value& x, std::int64_t axis) {
  return ops::require_at_most(
      guarded, 0, number, fmt::format("{} {} on {} is negative", what, number, mention(x, axis)));
}

/// One scatter, along all the axes from the first to the last that the tile does not fill.
Values expand_assemble(const Node& node) {
  const Value& x = node.inputs[0];
  const Value& tile = node.inputs[1];
  Ints partial;
  for (const std::int64_t axis : ops::all_axes(x.rank())) {
    if (tile.size(axis) != x.size(axis)) partial.push_back(axis);
  }
  if (partial.empty()) return {tile};
  Ints spanned;
  Value places;
  for (std::int64_t axis = partial.front(); axis <= partial.back(); ++axis) {
    const Value own = ops::indices_up_to(tile.size(axis)) + node.inputs.begin()[2 + axis];
    places = places ? expand_dims(places, -1) * x.size(axis) + own : own;
    spanned.push_back(axis);
  }
  return {reshape(ops::put(merge(x, spanned), places, tile, partial.front()), x.sizes())};
}

/// Takes x, a tile that fits, and each offset. It is expanded late, when more sizes are seen to be
/// equal.
const Op kAssemble{.name = "assemble",
                   .infer = [](const Infer& op) { return Types{op[0]}; },
                   .expand = expand_assemble};

/// The number, if it is a constant that a double holds exactly.
std::optional<double> exact_number(const Value& value) {
  const std::optional<Scalar> held =
      value.node().is(kConstant) ? ops::filling(value) : std::nullopt;
  if (!held) return std::nullopt;
  const double number = held->to_double(value.dtype());
  return is_float(value.dtype()) || std::abs(number) < 0x1p53 ? std::optional(number)
                                                              : std::nullopt;
}

Value triangle(std::string_view operation, const Value& x, const Size& diagonal, bool upper) {
  return written(operation, {x}, [&] {
    if (x.rank() < 2) fail("it takes matrices, not {}", x.type());
    const Type matrix = Type::with_sizes(DType::kI64, {x.size(-2), x.size(-1)});
    const Value diagonals = iota(matrix, 1) - iota(matrix, 0);
    const Value k = ops::as_tensor(diagonal);
    const Value kept = upper ? greater_equal(diagonals, k) : less_equal(diagonals, k);
    return named_like(where(kept, bare(x), false), x);
  });
}

}  // namespace

Value reverse(const Value& x, const AxisRefs& axis) {
  return written("reverse", {x}, [&] {
    Value result = bare(x);
    for (const std::int64_t each : ops::positions(x, axis))
      result = ops::narrow(result, each, x.size(each) - 1, x.size(each), -1);
    return named_like(result, x);
  });
}

Value slice(const Value& x, const AxisRef& axis, const std::optional<Size>& start,
            const std::optional<Size>& stop, std::int64_t step) {
  return written("slice", {x}, [&] {
    if (step == 0) fail("the step is 0");
    step = std::clamp(step, -Trace::kEndless, Trace::kEndless);
    const std::int64_t along = ops::position(x, axis);
    const Size& size = x.size(along);
    // For the count, a bound is moved in from one side only: beyond the other, the slice is empty
    // anyway. That keeps free sizes simple, so x[1:] and x[:-1] are seen to be equally long.
    const Size shift = step > 0 ? 0 : -1;
    const std::optional<Size>& lower = step > 0 ? start : stop;
    const std::optional<Size>& upper = step > 0 ? stop : start;
    const Size low = lower ? max(from_front(*lower, size), shift) : shift;
    const Size high = upper ? min(from_front(*upper, size), size + shift) : size + shift;
    const Size count = (max(high - low, 0) + (std::abs(step) - 1)) / std::abs(step);
    const Size first = step > 0 ? min(low, size) : max(high, -1);
    return named_like(ops::narrow(bare(x), along, first, count, step), x);
  });
}

Value view(const Value& x, const PerAxis& offsets, const PerAxis& shape,
           const std::optional<PerAxis>& valid_shape, const std::optional<DType>& dtype) {
  return written("view", {x}, [&] {
    const Sizes starts = ops::per_axis(x, offsets, Sizes(x.rank(), 0));
    const Sizes capacities = ops::per_axis(x, shape, x.sizes());
    Sizes present = x.sizes();
    for (std::size_t i = 0; i < x.rank(); ++i)
      present[i] = min(max(present[i] - starts[i], 0), capacities[i]);
    const Sizes valid = valid_shape ? ops::per_axis(x, *valid_shape, present) : present;

    Value window = bare(x);
    for (const std::int64_t axis : ops::all_axes(x.rank())) {
      const auto i = static_cast<std::size_t>(axis);
      window = require_natural(window, starts[i], "the offset", x, axis);
      window = require_natural(window, capacities[i], "the window's size", x, axis);
      if (valid[i] != present[i])
        window = require_within(window, valid[i], present[i], "the valid size", x, axis);
      window = ops::narrow(window, axis, starts[i], valid[i]);
    }
    return bitcast(named_like(window, x), dtype.value_or(x.dtype()));
  });
}

Value assemble(const Value& x, const Value& tile, const PerAxis& offsets) {
  return written("assemble", {x, tile}, [&] {
    if (tile.dtype() != x.dtype())
      fail("it takes one element type, not {} and {}", x.dtype(), tile.dtype());
    const Sizes starts = ops::per_axis(x, offsets, Sizes(x.rank(), 0));
    Value placed = ops::arranged(tile, x.type().axes);
    for (const std::int64_t axis : ops::all_axes(x.rank())) {
      const Size& start = starts.begin()[axis];
      const std::string message =
          fmt::format("{} elements of {} at offset {} do not fit on {}", placed.size(axis),
                      mention(tile), start, mention(x, axis));
      placed = ops::require_at_most(placed, 0, start, message);
      placed = ops::require_at_most(placed, start + placed.size(axis), x.size(axis), message);
    }
    Values inputs{bare(x), placed};
    for (const Size& start : starts) inputs.push_back(ops::as_tensor(start));
    return named_like(make(kAssemble, inputs), x);
  });
}

Value fill_pad(const Value& x, const PerAxis& valid_shape, const Operand& value) {
  return written("fill_pad", {x, value}, [&] {
    const Sizes valid = ops::per_axis(x, valid_shape, x.sizes());
    const Value filler = ops::lone(value, x.dtype());
    Value result = bare(x);
    Value is_valid;
    for (const std::int64_t axis : ops::all_axes(x.rank())) {
      const Size& size = valid.begin()[axis];
      if (size == x.size(axis)) continue;
      result = require_within(result, size, x.size(axis), "the valid size", x, axis);
      const Value is_before = less(ops::positions_along(x, axis), ops::as_tensor(size));
      is_valid = is_valid ? logical_and(is_valid, is_before) : is_before;
    }
    return is_valid ? named_like(where(is_valid, result, filler), x) : x;
  });
}

Value pad(const Value& x, const PerAxis& before, const PerAxis& after, const Operand& value) {
  return written("pad", {x, value}, [&] {
    const Sizes front = ops::per_axis(x, before, Sizes(x.rank(), 0));
    const Sizes back = ops::per_axis(x, after, Sizes(x.rank(), 0));
    Sizes sizes = x.sizes();
    for (std::size_t i = 0; i < x.rank(); ++i) {
      if (surely_less(front[i], 0) || surely_less(back[i], 0)) {
        fail("{} cannot be padded by {} and {}: an amount is negative",
             mention(x, static_cast<std::int64_t>(i)), front[i], back[i]);
      }
      sizes[i] = front[i] + sizes[i] + back[i];
    }
    const auto padded = [&](const Value& inside, double number) {
      return ops::spread(inside, front, Ints(x.rank(), 1), sizes, number);
    };
    const Value filler = ops::lone(value, x.dtype());
    if (const auto number = exact_number(filler)) return named_like(padded(bare(x), *number), x);
    const Value is_inside = padded(full(x.sizes(), true), 0);
    return named_like(where(is_inside, padded(bare(x), 0), filler), x);
  });
}

Value trilu(const Value& x, const Size& diagonal, bool upper) {
  return triangle("trilu", x, diagonal, upper);
}

Value triu(const Value& x, const Size& k) { return triangle("triu", x, k, true); }

Value tril(const Value& x, const Size& k) { return triangle("tril", x, k, false); }

Value diagonal(const Value& x, const Size& offset, const AxisRef& axis1, const AxisRef& axis2) {
  return written("diagonal", {x}, [&] {
    const Ints pair = ops::positions(x, {axis1, axis2});
    Ints order = ops::all_axes(x.rank());
    for (const std::int64_t axis : pair) std::erase(order, axis);
    Names names = ops::permuted<std::string>(ops::names_of(x), order);
    names.emplace_back();
    order.insert(order.end(), pair.begin(), pair.end());

    const Value matrices = transpose(bare(x), order);
    const Size row = max(0 - offset, 0);
    const Size column = max(offset, 0);
    const Size count = max(min(matrices.size(-2) - row, matrices.size(-1) - column), 0);
    const Value square = ops::narrow(ops::narrow(matrices, -2, row, count), -1, column, count);
    return ops::named(ops::main_diagonal(square), names);
  });
}

Value diag(const Value& x, const Size& k) {
  return written("diag", {x}, [&] {
    if (x.rank() == 2) return diagonal(x, k);
    if (x.rank() != 1) fail("{} must be a vector or a matrix", mention(x));
    const Value row = pad(bare(x), {max(k, 0)}, {max(0 - k, 0)});
    return where(eye(row.size(0), {}, k, DType::kBool), row, false);
  });
}

Value matrix_trace(const Value& x, const Size& offset, const AxisRef& axis1, const AxisRef& axis2) {
  return written("matrix_trace", {x}, [&] { return sum(diagonal(x, offset, axis1, axis2), -1); });
}

}  // namespace spool
