// Operations that move no elements: each gives its reader other strides on the same buffer.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

extern const Op kReshape, kTranspose, kBroadcast, kSlice, kRequire;

/// 0, 1, ..., rank - 1.
Ints all_axes(std::size_t rank);
/// The order that undoes a transposition.
Ints inverse(const Ints& order);
/// For each axis of a tensor, whether it is listed. Refuses one out of range or listed twice.
std::vector<bool> axis_set(const Ints& axes, std::size_t rank);

Value move_axis(const Value& x, std::int64_t from, std::int64_t to);
/// Swaps the last two axes.
Value transpose_matrices(const Value& x);
/// Adds leading axes of size 1. Refuses an x that has more already.
Value with_rank(const Value& x, std::size_t rank);
/// `count` elements along `axis`, from `start` in steps of `step`. All must exist.
Value narrow(const Value& x, std::int64_t axis, const Size& start, const Size& count,
             std::int64_t step = 1);
/// The diagonal of the last two axes, which must be equal in size.
Value main_diagonal(const Value& x);
/// The lengths must add up to the axis.
Values cut(const Value& x, std::int64_t axis, const Sizes& lengths);

/// x itself, for a reader that may run only if the requirement holds. One that surely does not is
/// refused at once.
Value require(const Value& x, const Requirement& requirement);
/// Likewise, only if low ≤ high.
Value require_at_most(const Value& x, const Size& low, const Size& high,
                      const std::string& message);

/// Between [batch, channel, space...] and [batch, space..., channel].
inline Value channels_last(const Value& x) { return move_axis(x, 1, -1); }
inline Value channels_first(const Value& x) { return move_axis(x, -1, 1); }

/// Item i is `items[order[i]]`.
template <class T>
std::vector<T> permuted(std::span<const T> items, const Ints& order) {
  std::vector<T> result;
  for (const std::int64_t from : order) result.push_back(items[static_cast<std::size_t>(from)]);
  return result;
}

}  // namespace spool::ops
