// The windows of a convolution, as a view that a product can take for its rows.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// How a window moves over an image. Each list has an item for each spatial axis, but for `pads`,
/// which has the amount before each and then the amount after each.
struct Sliding {
  Sizes kernel;
  Ints strides;
  Ints dilations;
  Sizes pads;

  /// That of a `kConv` whose weights are not packed.
  static Sliding of(const Node& conv);
};

/// An image [batch, space..., channel] with pads as a `Sliding` has them. They are filled with
/// `outside`, which has rank 0, or else with zeros.
Value padded(const Value& image, const Sizes& pads, const Value& outside = {});

/// From [batch, space..., channel] to [batch, position..., tap..., channel]. Only padding copies
/// the image.
Value patches(const Value& image, const Sliding& window, const Value& outside = {});

}  // namespace spool::ops
