// Reading, writing and finding elements by position. A negative index counts from the end, and one
// that is out of range is an error of the call, which names it.
#pragma once

#include <spool/ops/index.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// Integers of any type, in one that the primitives take.
Value as_indices(const Value& indices);
/// What is to be written into x. Refuses another element type.
Value as_elements(const Operand& operand, const Value& x);

/// An i64 zero for each index, to be added to what depends on it: computing them fails the call if
/// one is out of range. The cost does not depend on `size`.
Value zeros_if_in_range(const Value& indices, const Size& size, bool from_end = true);

/// `arranged`, but with the names of `target`, so that a message can mention them.
Value aligned(const Value& x, std::span<const Axis> target);
/// `aligned` with a model of equal rank, but for one axis, which x may call as it likes.
Value aligned_along(const Value& x, const Value& model, std::int64_t axis);
/// x, bare, arranged and broadcast to `axes`. A refusal says that those are of `whole`.
Value stretched(const Value& x, const std::vector<Axis>& axes, std::string_view whole);

/// The positions that the indices mean on an axis of this size, as i64.
Value checked_indices(const Value& indices, const Size& size);

/// NumPy's `take_along_axis`, where the other axes of `indices` may be shorter than x's.
Value take_along(const Value& x, const Value& indices, std::int64_t axis);
/// The last axis of `indices` holds coordinates, on the axes of x after the first `batch_axes`.
Value take_at(const Value& x, const Value& indices, std::int64_t batch_axes = 0);

/// Each of these gives x with updates put, in order, where its counterpart (`take`, `take_along`,
/// `take_at`) would read them. `fold` is "replace", "sum", "product", "max" or "min".
Value put(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
          const std::string& fold = "replace");
Value put_along(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
                const std::string& fold = "replace");
Value put_at(const Value& x, const Value& indices, const Value& updates,
             const std::string& fold = "replace");

/// The running "sum" or "product" along an axis, each element included.
Value cumulate(const Value& x, std::int64_t axis, const std::string& fold = "sum");

/// The positions of the first `count` elements in sorted order. Equal elements keep their order,
/// and NaN is the greatest.
Value sorted_positions(const Value& x, std::int64_t axis, const Size& count,
                       bool descending = false);

/// The position of the first greatest or least element, or the last, with the axis kept as size 1.
/// NaN wins.
Value position_of_max(const Value& x, std::int64_t axis, bool last = false);
Value position_of_min(const Value& x, std::int64_t axis, bool last = false);

/// The row-major positions of the true elements, as i64[n] for a new symbol n. Needs a `Trace`.
Value true_positions(const Value& mask);
/// The coordinates of row-major positions i64[n] among `sizes`, of which there is at least one: an
/// i64[n] for each axis.
Values coordinates(const Value& positions, const Sizes& sizes);

/// Greedy suppression of overlapping boxes. `boxes` are floats [..., n, 4], each its two least
/// coordinates and then its two greatest, best first. Of the `candidates`, bool[..., n], each is
/// kept unless its intersection over union with one kept before is above `threshold`, a float of
/// rank 0, or `most` are kept already. Gives bool[..., n].
Value suppress(const Value& boxes, const Value& candidates, const Value& threshold,
               const Size& most);

}  // namespace spool::ops
