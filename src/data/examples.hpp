// What the kinds of dataset share.
#pragma once

#include <spool/dataset.hpp>

#include <numeric>

namespace spool::data {

/// The axis that the port calls "batch", or else the first.
std::size_t batch_axis(const Port& port);

Shape without_axis(const Shape& shape, std::size_t axis);
Shape with_axis(const Shape& shape, std::size_t axis, std::int64_t size);

/// Refuses one that is not from 0 up to `size`.
void check_examples(std::span<const std::int64_t> examples, std::int64_t size);

/// Calls `visit(examples)` on runs of the numbers from 0 up to `count`. The runs are short enough
/// for memory, if each example has `elements` elements.
template <class Visit>
void in_chunks(std::int64_t count, std::int64_t elements, Visit visit) {
  const std::int64_t chunk = 1 + (1 << 13) / std::max<std::int64_t>(elements, 1);
  std::vector<std::int64_t> examples;
  for (std::int64_t first = 0; first < count; first += chunk) {
    examples.resize(static_cast<std::size_t>(std::min(chunk, count - first)));
    std::iota(examples.begin(), examples.end(), first);
    visit(std::span<const std::int64_t>(examples));
  }
}

}  // namespace spool::data
