#include "devices/cpu/window_rows.hpp"
#include "devices/cpu/simd/windows.hpp"

namespace spool::cpu {

WindowRows::WindowRows(const primitives::Window& window, const Shape& image, const Shape& result)
    : window_(window),
      image_(View::dense(image)),
      rows_(part(result, 0, result.size() - 2)),
      shared_{.lines = {},
              .channels = image.back(),
              .width = window.input.back(),
              .result_width = result[result.size() - 2],
              .kernel = window.kernel.back(),
              .stride = window.strides.back(),
              .dilation = window.dilations.back(),
              .before = window.before.back()} {}

simd::WindowRow WindowRows::row(std::int64_t number) const {
  thread_local std::vector<simd::WindowRow::Line> lines;
  poll_cancel();  // A vast window makes any task long.
  lines.clear();
  const Shape position = position_at(number, rows_);
  std::int64_t weights = 0;
  for_each_position(part(window_.kernel, 0, rows_.size() - 1), [&](const Shape& tap) {
    std::int64_t image = position[0] * image_.strides[0];
    bool is_inside = true;
    for (std::size_t axis = 0; axis < tap.size(); ++axis) {
      const std::int64_t at = window_.coordinate(axis, position[axis + 1], tap[axis]);
      is_inside = is_inside && at >= 0 && at < window_.input[axis];
      image += at * image_.strides[axis + 1];
    }
    if (is_inside) lines.push_back({image, weights});
    weights += shared_.kernel * shared_.channels;
  });
  simd::WindowRow row = shared_;
  row.lines = lines;
  return row;
}

}  // namespace spool::cpu
