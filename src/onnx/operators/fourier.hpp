// The discrete Fourier transform, as matrix products.
#pragma once

#include <spool/ops.hpp>

namespace spool::onnx {

struct Complex {
  Value real;
  Value imaginary;  ///< Or none, for zero.

  /// The same function of both parts.
  template <class Function>
  Complex map(Function function) const {
    return {function(real), imaginary ? function(imaginary) : Value()};
  }
  Complex conjugate() const { return {real, imaginary ? -imaginary : Value()}; }
};

/// The forward transform along the last axis, of f32 or f64. A row of n elements takes memory in
/// proportion to n, and time to n log n, or to n √n if n is a free size. Needs a `Trace`.
Complex fourier_transform(const Complex& x);

/// The shape of the largest constant that a transform of this length surely makes.
Shape fourier_table_shape(const Size& length);

}  // namespace spool::onnx
