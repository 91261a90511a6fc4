// The geometry that convolutions and pools share. Images are [batch, space..., channel], with one
// to three spatial axes. The attributes "strides" and "dilations" have a number for each, and the
// arguments are the padding before each, then after each.
#pragma once

#include <optional>

#include "primitives/primitive.hpp"

namespace spool::primitives {

inline constexpr std::size_t kMaxSpatialRank = 3;

/// Checks the window against the image that is input 0, and gives the result's axes but the last.
std::vector<Axis> infer_window(const Infer& op, const Sizes& kernel);

/// The attribute "kernel".
Sizes kernel_attribute(const Infer& op);

/// A window that has passed `infer_window`. Each member has one number for each spatial axis.
struct Window {
  Window(const Attributes& attributes, std::span<const std::int64_t> arguments, const Shape& image,
         const Shape& kernel_sizes);

  /// Where a tap falls along one spatial axis. In the padding, that is outside the image.
  std::int64_t coordinate(std::size_t axis, std::int64_t position, std::int64_t tap) const {
    return position * strides[axis] + tap * dilations[axis] - before[axis];
  }

  /// The position in the image under `tap`, when the window is at `position` of the result; none
  /// if that is padding. Both positions have the batch and channel axes, which are carried over.
  std::optional<Shape> source(const Shape& position, const Shape& tap) const;

  Shape input;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
};

}  // namespace spool::primitives
