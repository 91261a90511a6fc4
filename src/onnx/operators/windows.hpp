#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// How a kernel moves over an image, by the attributes "strides", "dilations", "pads" and
/// "auto_pad". Each list has one item for each spatial axis.
struct Window {
  Window(Call& c, Sizes space, Sizes kernel_sizes);

  /// Where the window at a position ends, from the start of the padding.
  Size end_of(std::size_t axis, const Size& position) const;
  /// Pads further, for a last window that overhangs the end, unless it would start in the padding.
  void round_up();
  /// Shares out the padding of an axis, as "auto_pad" says.
  void share_padding(std::size_t axis, const Size& total);
  bool is_same() const { return auto_pad.starts_with("SAME"); }

  /// How many positions the window takes along each axis.
  Sizes positions() const;
  /// Where each tap falls along one axis of the image, as i64[taps, positions], both row-major.
  Value coordinates(std::size_t axis) const;
  /// Likewise in the flattened image. All the padding is one place, just past its end.
  Value places() const;

  std::string auto_pad;
  Sizes image;
  Sizes kernel;
  WindowOptions options;
};

/// The sizes of [batch, channel, space...] after the first two, of which there must be one at
/// least.
Sizes spatial_sizes(const Value& x);
/// [batch, channel, space...]
Sizes image_sizes(const Size& batch, const Size& channels, Sizes space);

/// ONNX's Conv, by the attributes of the node. `bias` may be no value.
Value convolve(Call& c, const Value& x, const Value& weights, const Value& bias);
/// Likewise, AveragePool.
Value average(Call& c, const Value& x);

}  // namespace spool::onnx
