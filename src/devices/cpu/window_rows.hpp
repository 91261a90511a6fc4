#pragma once

#include "devices/cpu/planning.hpp"
#include "primitives/window.hpp"

namespace spool::cpu {

/// A window over a dense image, as the rows of its result: one for each position along all the axes
/// but the last spatial one and the channels.
class WindowRows {
 public:
  WindowRows(const primitives::Window& window, const Shape& image, const Shape& result);

  std::int64_t count() const { return element_count(rows_); }
  /// The elements in one row.
  std::int64_t length() const { return shared_.result_width * shared_.channels; }
  /// Of one row, in the units of `ThreadPool::tasks_for`.
  std::int64_t cost() const {
    return length() * std::min<std::int64_t>(element_count(window_.kernel), 16);
  }

  /// Valid until this thread asks for another.
  simd::WindowRow row(std::int64_t number) const;

 private:
  primitives::Window window_;
  View image_;
  Shape rows_;
  simd::WindowRow shared_;
};

}  // namespace spool::cpu
