#include "onnx/operators/interpolation.hpp"

#include <numeric>

#include "graph/trace.hpp"
#include "ops/elementwise.hpp"

namespace spool::onnx {
namespace {

/// Combines two values, of which either may be none.
template <class Combine>
Value both(const Value& a, const Value& b, Combine combine) {
  if (a && b) return combine(a, b);
  return a ? a : b;
}

}  // namespace

Value linear_weight(const Value& distance) { return relu(1 - abs(distance)); }

Value cubic_weight(const Value& distance, double a) {
  const Value d = ops::at_most(abs(distance), 2);
  return where(less_equal(d, 1), (d * (a + 2) - (a + 3)) * d * d + 1,
               (((d - 5) * d + 8) * d - 4) * a);
}

Value clamped_index(const Value& coordinate, const Size& size) {
  // The float may not hold the last position, and the integer may not hold the float.
  return ops::at_most(cast(clip(coordinate, 0, Trace::kEndless), DType::kI64), to_value(size - 1));
}

Value is_within(const Value& coordinate, const Size& size) {
  return logical_and(greater_equal(coordinate, 0),
                     less_equal(coordinate, to_value(size - 1, coordinate.dtype())));
}

Pixels::Pixels(const Value& image) : axes_(image.sizes()) {
  axes_.pop_back();
  rows_ = pad(reshape(image, {product(axes_), image.size(-1)}), {0, 0}, {1, 0});
}

Values Pixels::weighted(const std::vector<Taps>& taps) const {
  Taps choices = taps[0];

  for (std::size_t axis = 1; axis < taps.size(); ++axis) {
    for (const Tap& outer : std::exchange(choices, {})) {
      for (const Tap& tap : taps[axis]) {
        choices.push_back({outer.index * to_value(axes_[axis]) + tap.index,
                           both(outer.weight, tap.weight, mul),
                           both(outer.is_read, tap.is_read, logical_and)});
      }
    }
  }

  Values terms;
  for (const Tap& tap : choices) {
    const Value pixel = take(rows_, tap.is_read ? where(tap.is_read, tap.index, -1) : tap.index, 0);
    terms.push_back(tap.weight ? pixel * expand_dims(cast(tap.weight, pixel.dtype()), {-1})
                               : pixel);
  }
  return terms;
}

Value Pixels::interpolate(const std::vector<Taps>& taps) const {
  const Values terms = weighted(taps);
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0], add);
}

}  // namespace spool::onnx
