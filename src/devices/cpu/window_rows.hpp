#pragma once

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/windows.hpp"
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

  /// Valid until this thread asks for another.
  simd::WindowRow row(std::int64_t number) const;

  /// Calls `visit(piece of a row, its pixels in the result)` for all of the result, on the threads.
  template <class Visit>
  void for_each_piece(ThreadPool& pool, Visit visit) const {
    const std::int64_t width = shared_.result_width;
    const std::int64_t pieces = ceil_div(width, kLongestPiece);
    const std::int64_t taps = std::min<std::int64_t>(element_count(window_.kernel), 16);
    pool.split(count() * pieces, length() / pieces * taps, [&](Range range) {
      for (std::int64_t number = range.begin; number < range.end; ++number) {
        const Range part = Range{0, width}.part(number % pieces, pieces);
        const std::int64_t first = number / pieces * width;
        simd::WindowRow piece = row(number / pieces);
        piece.before -= part.begin * piece.stride;
        piece.result_width = part.size();
        visit(piece, Range{first + part.begin, first + part.end});
      }
    });
  }

 private:
  /// In pixels. A sound is one long row, which the threads must share.
  static constexpr std::int64_t kLongestPiece = 256;

  primitives::Window window_;
  View image_;
  Shape rows_;
  simd::WindowRow shared_;
};

}  // namespace spool::cpu
