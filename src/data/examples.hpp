// What the kinds of dataset share.
#pragma once

#include <spool/dataset.hpp>

#include <algorithm>
#include <numeric>

#include "core/cancel.hpp"

namespace spool {

/// The greatest label, plus 1; or the number of named classes, if that is more.
std::int64_t count_classes(const Dataset& data);
/// Refuses, by its place, the first label that is neither from 0 up to `classes` nor `ignored`.
void check_labels(const Dataset& data, std::int64_t classes, std::int64_t ignored);

}  // namespace spool

namespace spool::data {

/// The axis that the port calls "batch", or else the first.
std::size_t batch_axis(const Port& port);

Shape without_axis(const Shape& shape, std::size_t axis);
Shape with_axis(const Shape& shape, std::size_t axis, std::int64_t size);

/// Refuses one that is not from 0 up to `size`.
void check_examples(std::span<const std::int64_t> examples, std::int64_t size);

/// The numbers from 0 up to `count`.
std::vector<std::int64_t> all_examples(std::int64_t count);

/// Calls `visit(examples)` on runs of the numbers from 0 up to `count`. The runs are short enough
/// for memory, if each example has `elements` elements. Polls for a cancel.
template <class Visit>
void in_chunks(std::int64_t count, std::int64_t elements, Visit visit) {
  const std::int64_t chunk = 1 + (1 << 13) / std::max<std::int64_t>(elements, 1);
  std::vector<std::int64_t> examples;
  for (std::int64_t first = 0; first < count; first += chunk) {
    poll_cancel();
    examples.resize(static_cast<std::size_t>(std::min(chunk, count - first)));
    std::iota(examples.begin(), examples.end(), first);
    visit(std::span<const std::int64_t>(examples));
  }
}

}  // namespace spool::data
