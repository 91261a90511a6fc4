// Reading an image between its pixels. A coordinate is a float, and pixel i is at i.
#pragma once

#include <spool/ops.hpp>

namespace spool::onnx {

/// The weight of a pixel at a distance. The first reaches 1 far, and the second, Keys' cubic, 2.
Value linear_weight(const Value& distance);
Value cubic_weight(const Value& distance, double a);

/// The nearest position on an axis to a whole coordinate, as i64. NaN gives 0.
Value clamped_index(const Value& coordinate, const Size& size);
/// Whether a coordinate is from 0 to size - 1.
Value is_within(const Value& coordinate, const Size& size);

/// A position on one axis that each sample reads. The members broadcast to the samples.
struct Tap {
  Value index;         ///< i64, and in range.
  Value weight = {};   ///< Or none, for 1.
  Value is_read = {};  ///< Where this is false the pixel is taken as zero. Or none, for always.
};
using Taps = std::vector<Tap>;

/// `image` is [axes..., channel], and `taps` has a list for each of those axes. For each choice of
/// one from every list, gives that pixel times their weights, as [samples..., channel].
Values weighted_pixels(const Value& image, const std::vector<Taps>& taps);
/// Their sum.
Value interpolate(const Value& image, const std::vector<Taps>& taps);

}  // namespace spool::onnx
