// The walk over a row of windows. Included once for each target.
#if defined(SPOOL_TAPS_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_TAPS_INL_HPP_
#undef SPOOL_TAPS_INL_HPP_
#else
#define SPOOL_TAPS_INL_HPP_
#endif

#include "devices/cpu/simd/lanes-inl.hpp"
#include "devices/cpu/simd/windows.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

/// The taps of the window at one position that fall inside the image.
struct Taps {
  HWY_INLINE Taps(const WindowRow& row, std::int64_t position)
      : origin(position * row.stride - row.before), end(row.kernel) {
    if (origin < 0) begin = std::min(end, (row.dilation - 1 - origin) / row.dilation);
    if (origin + (end - 1) * row.dilation >= row.width) {
      end = std::max(begin, (row.width - origin + row.dilation - 1) / row.dilation);
    }
  }

  /// Calls `visit(offset in the image, offset in the weights)` for each, in row-major order.
  template <class Visit>
  HWY_INLINE void for_each(const WindowRow& row, Visit visit) const {
    for (const WindowRow::Line& line : row.lines) {
      for (std::int64_t tap = begin; tap < end; ++tap) {
        visit(line.image + (origin + tap * row.dilation) * row.channels,
              line.weights + tap * row.channels);
      }
    }
  }

  float count(const WindowRow& row) const {
    return static_cast<float>(std::ssize(row.lines) * (end - begin));
  }

  std::int64_t origin;
  std::int64_t begin = 0;
  std::int64_t end;
};

/// Calls `body(taps, channel, offset in the result, lanes)` for each vector of the row.
template <class Body>
HWY_INLINE void for_each_window(const WindowRow& row, Body body) {
  for (std::int64_t position = 0; position < row.result_width; ++position) {
    const Taps taps(row, position);
    for_each_vector(row.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
      body(taps, channel, position * row.channels + channel, lanes);
    });
  }
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
