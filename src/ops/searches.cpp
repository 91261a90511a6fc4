// The operations that find elements by their values: their places, which differ, and how many there
// are.
#include <spool/ops/sort.hpp>

#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::written;

void expect_vector(const Value& x) {
  if (x.rank() != 1) fail("{} must have one axis", ops::mention(x));
}

/// a < b in the order of `sort`, where NaN is the greatest.
Value precedes(const Operand& a, const Operand& b) {
  return logical_or(less(a, b), logical_and(equal(a, a), not_equal(b, b)));
}

/// By halving. Each answer lies from `low` up to `low + span`, and all have the same span.
Value bisected(const Value& sorted, const Operand& v, const Sizes& sizes, Side side) {
  const auto state = [](const Value& span, const Value& low) {
    return Values{greater(span, 0), span, low};
  };
  const auto step = [&](const Value&, const Values& carried) {
    const Value& low = carried[2];
    const Value rest = right_shift(carried[1], 1);
    const Value higher = low + (carried[1] - rest);
    const Value probe = take(sorted, higher - 1, 0);
    const Value is_passed =
        side == Side::kLeft ? precedes(probe, v) : logical_not(precedes(v, probe));
    return state(rest, where(is_passed, higher, low));
  };
  return ops::iterate_while(Trace::kEndless,
                            state(to_value(sorted.size(0)), zeros(sizes, DType::kI64)), step)[2];
}

/// The order that sorts the rows of a matrix: stable sorts, by each column from the last.
Value order_of_rows(const Value& rows) {
  const Size& count = rows.size(0);
  if (rows.size(1) == 1) return ops::sorted_positions(flatten(rows), 0, count);
  return ops::iterate(rows.size(1), {ops::indices_up_to(count)},
                      [&](const Value& step, const Values& order) {
                        const Value keys = take(take(rows, -1 - step, 1), order[0], 0);
                        return Values{take(order[0], ops::sorted_positions(keys, 0, count), 0)};
                      })[0];
}

/// Of the slices of x along an axis. Only the values have names.
Distinct distinct(const Value& x, std::int64_t axis, bool are_nans_equal) {
  const Size& count = x.size(axis);
  const Value rows = reshape(ops::move_axis(bare(x), axis, 0), {count, -1});
  const Value order = order_of_rows(rows);
  const Value steps = ops::indices_up_to(count);
  const Value row = take(rows, order, 0);
  const Value before = take(rows, take(order, steps - 1, 0), 0);
  const Value differs = are_nans_equal ? precedes(before, row) : not_equal(before, row);
  const Value is_new = logical_or(equal(steps, 0), any(differs, 1));
  const Value groups = cumsum(is_new, 0) - 1;
  const Value firsts = take(order, ops::true_positions(is_new), 0);
  return {ops::named_like(take(bare(x), firsts, axis), x), firsts,
          ops::put(zeros_like(steps), order, groups, 0),
          ops::put(zeros_like(firsts), groups, ones_like(steps), 0, "sum")};
}

}  // namespace

Value searchsorted(const Value& a, const Operand& v, Side side) {
  return written("searchsorted", {a, v}, [&] {
    expect_vector(a);
    const Value sorted = stop_gradient(bare(a));
    if (v.value() == nullptr) return bisected(sorted, v, {}, side);
    // Integers are compared exactly with what they do not hold.
    const Value sought =
        stop_gradient(bare(is_float(a.dtype()) ? ops::beside(*v.value(), a) : *v.value()));
    return ops::named_like(bisected(sorted, sought, sought.sizes(), side), *v.value());
  });
}

Value unique(const Value& x, const std::optional<AxisRef>& axis) {
  return written("unique", {x}, [&] {
    return (axis ? distinct(x, ops::position(x, *axis), false) : distinct(flatten(x), 0, true))
        .values;
  });
}

Distinct unique_all(const Value& x, const std::optional<AxisRef>& axis) {
  return written("unique_all", {x}, [&] {
    const std::int64_t along = axis ? ops::position(x, *axis) : 0;
    Distinct found = distinct(axis ? x : flatten(x), along, false);
    const std::vector<Axis>& axes = x.type().axes;
    found.inverse_indices =
        reshape(found.inverse_indices, axis ? Dims{axes.begin()[along]} : Dims(axes));
    return found;
  });
}

Value bincount(const Value& x, const Value& weights, const Size& minlength) {
  return written("bincount", {x, weights}, [&] {
    expect_vector(x);
    if (surely_less(minlength, 0)) fail("minlength is {}, which is negative", minlength);
    const Value bins =
        cast(x.dtype() == DType::kBool ? bare(x) : ops::as_indices(bare(x)), DType::kI64);
    const Size count = max(to_size(maximum(amax(bins), -1)) + 1, minlength);
    Value shares = ones_like(bins);
    if (weights) {
      expect_vector(weights);
      ops::expect_equal(x, 0, weights, 0);
      shares = ops::beside(ops::arranged(weights, x.type().axes), bins);
    }
    const Value checked = bins + ops::zeros_if_in_range(bins, count, false);
    const Value wide = ops::widened(shares);
    return cast(ops::put(zeros({count}, wide.dtype()), checked, wide, 0, "sum"), shares.dtype());
  });
}

}  // namespace spool
