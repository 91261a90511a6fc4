#pragma once

#include <span>

#include "core/view.hpp"
#include "devices/cpu/range.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {

/// Where some of a view's elements are, in row-major order. The view has at least one axis. Plans
/// keep no such table, since a view may be any number of times larger than its tensor.
inline std::span<const std::int64_t> offsets_of(const View& view, Range range,
                                                ThreadScratch& scratch) {
  std::int64_t* const offsets = scratch.get<std::int64_t>(range.size());
  const std::int64_t width = view.sizes.back();
  Shape position = position_at(range.begin, view.sizes);
  for (std::int64_t done = 0; done < range.size();) {
    const std::int64_t count = std::min(width - position.back(), range.size() - done);
    const std::int64_t first = view.at(position);
    for (std::int64_t i = 0; i < count; ++i) offsets[done++] = first + i * view.strides.back();
    position.back() = width - 1;
    advance(position, view.sizes);
  }
  return {offsets, static_cast<std::size_t>(range.size())};
}

}  // namespace spool::cpu
