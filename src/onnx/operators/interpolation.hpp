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

/// An image of [axes..., channel], ready to be sampled. Each method takes a list of taps for each
/// of those axes, and gives [samples..., channel].
class Pixels {
 public:
  explicit Pixels(const Value& image);

  /// For each choice of one tap from every list, that pixel times their weights.
  Values weighted(const std::vector<Taps>& taps) const;
  /// The sum of those.
  Value interpolate(const std::vector<Taps>& taps) const;

 private:
  Sizes axes_;
  Value rows_;  ///< One for each pixel, and then one of zeros.
};

}  // namespace spool::onnx
