#include "core/view.hpp"

#include <algorithm>

#include "core/checked.hpp"

namespace spool {

View View::dense(const Shape& sizes) {
  View view{0, sizes, sizes};
  std::int64_t stride = 1;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    view.strides[axis] = stride;
    stride *= sizes[axis];
  }
  return view;
}

bool View::is_dense() const {
  std::int64_t stride = 1;
  for (std::size_t axis = rank(); axis-- > 0;) {
    if (sizes[axis] != 1 && strides[axis] != stride) return count() == 0;
    stride *= sizes[axis];
  }
  return true;
}

View View::broadcast_to(const Shape& target) const {
  View view{offset, target, Shape::filled(target.size(), 0)};
  const std::size_t added = target.size() - rank();
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] != 1) view.strides[added + axis] = strides[axis];
  }
  return view;
}

View View::axes(std::size_t begin, std::size_t end) const {
  return {offset, Shape({sizes.begin() + begin, end - begin}),
          Shape({strides.begin() + begin, end - begin})};
}

View View::merged() const {
  View view = *this;
  merge_axes({&view, 1});
  return view;
}

View View::as_matrices() const {
  return rank() >= 2 ? *this : broadcast_to({1, rank() == 1 ? sizes[0] : 1});
}

View bounded(View view, std::int64_t capacity) {
  if (view.count() == 0) return View::dense(view.sizes);
  std::int64_t lowest = view.offset;
  std::int64_t highest = view.offset;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] == 1) view.strides[axis] = 0;
    const std::int64_t reach = checked_mul(view.sizes[axis] - 1, view.strides[axis]);
    std::int64_t& end = reach < 0 ? lowest : highest;
    end = checked_add(end, reach);
  }
  if (lowest < 0 || highest >= capacity) {
    fail("a view reaches elements {} to {} of a tensor that has {}", lowest, highest, capacity);
  }
  return view;
}

void merge_axes(std::span<View> views) {
  const Shape sizes = views[0].sizes;
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(views, [&](const View& view) {
                         return view.strides[kept - 1] == view.strides[axis] * sizes[axis];
                       });
    if (!joins) ++kept;
    for (View& view : views) {
      view.sizes[kept - 1] = joins ? view.sizes[kept - 1] * sizes[axis] : sizes[axis];
      view.strides[kept - 1] = view.strides[axis];
    }
  }
  for (View& view : views) view = view.axes(0, kept);
}

}  // namespace spool
