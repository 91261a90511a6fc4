#include "graph/symbolic_view.hpp"

namespace spool {
namespace {

/// Axes whose elements are evenly spaced, taken as one.
struct Span {
  Size count;
  Size stride;
};

/// From the last axis to the first.
std::vector<Span> even_spans(const SymbolicView& view) {
  std::vector<Span> spans;
  for (std::size_t axis = view.sizes.size(); axis-- > 0;) {
    if (view.sizes[axis] == 1) continue;
    if (!spans.empty() && view.strides[axis] == spans.back().stride * spans.back().count) {
      spans.back().count = spans.back().count * view.sizes[axis];
    } else {
      spans.push_back({view.sizes[axis], view.strides[axis]});
    }
  }
  if (spans.empty()) spans.push_back({1, 1});
  return spans;
}

}  // namespace

SymbolicView SymbolicView::dense(const Sizes& sizes) {
  SymbolicView view{0, sizes, sizes};
  Size stride = 1;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    view.strides[axis] = stride;
    stride = stride * sizes[axis];
  }
  return view;
}

std::optional<SymbolicView> SymbolicView::reshaped(const Sizes& target) const {
  // The new axes must fill each span exactly before they go on to the next.
  const std::vector<Span> spans = even_spans(*this);
  SymbolicView view{offset, target, target};
  std::size_t span = 0;
  Size filled = 1;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    view.strides[axis] = spans[span].stride * filled;
    filled = filled * target[axis];
    if (filled == spans[span].count && span + 1 < spans.size()) {
      ++span;
      filled = 1;
    }
  }
  return span + 1 == spans.size() ? std::optional(view) : std::nullopt;
}

}  // namespace spool
