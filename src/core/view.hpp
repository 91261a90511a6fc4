#pragma once

#include <spool/shape.hpp>

#include <cstdint>
#include <span>

#include "core/cancel.hpp"

namespace spool {

/// Where a tensor's elements lie in a buffer. Offset and strides count elements, and a stride may
/// be zero (a broadcast) or negative (a reversal).
struct View {
  std::int64_t offset = 0;
  Shape sizes;
  Shape strides;

  /// Row-major, from the start of the buffer.
  static View dense(const Shape& sizes);

  std::size_t rank() const { return sizes.size(); }
  std::int64_t count() const { return element_count(sizes); }
  /// Whether the elements follow one another in row-major order, from wherever they start.
  bool is_dense() const;

  /// The place of the element at `position`.
  std::int64_t at(const Shape& position) const {
    std::int64_t place = offset;
    for (std::size_t axis = 0; axis < rank(); ++axis) place += position[axis] * strides[axis];
    return place;
  }

  /// Stretched as NumPy does. The caller has checked that the sizes allow it.
  View broadcast_to(const Shape& target) const;
  /// The axes from `begin` up to `end`.
  View axes(std::size_t begin, std::size_t end) const;
  /// The same elements in the same order, under as few axes as possible.
  View merged() const;
  /// With leading axes of size 1, if it has fewer than two.
  View as_matrices() const;

  bool operator==(const View&) const = default;
};

/// Refuses a view that reaches outside a buffer of `capacity` elements. In the result, the strides
/// that address nothing are zero, so that no arithmetic on it overflows.
View bounded(View view, std::int64_t capacity);

/// Rewrites views of equal sizes to as few axes as all of them allow.
void merge_axes(std::span<View> views);

/// Steps `position` to the next one in row-major order. Returns false after the last.
inline bool advance(Shape& position, const Shape& sizes) {
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    if (++position[axis] < sizes[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

/// The position that comes `index`-th in row-major order.
inline Shape position_at(std::int64_t index, const Shape& sizes) {
  Shape position = sizes;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    position[axis] = axis == 0 ? index : index % sizes[axis];
    if (axis > 0) index /= sizes[axis];
  }
  return position;
}

/// Calls `visit(position)` for every position, in row-major order. It can be cancelled.
template <class Visit>
void for_each_position(const Shape& sizes, Visit&& visit) {
  if (element_count(sizes) == 0) return;
  Shape position = Shape::filled(sizes.size(), 0);
  std::uint32_t visited = 0;
  do {
    if (++visited % 1024 == 0) poll_cancel();
    visit(static_cast<const Shape&>(position));
  } while (advance(position, sizes));
}

}  // namespace spool
