#pragma once

#include <cmath>

#include "ops/axes.hpp"

namespace spool::nn {

/// The usual bound of initial weights, given how many inputs each output sums.
inline double inverse_root(std::int64_t count) { return count > 0 ? 1 / std::sqrt(count) : 0; }

inline Tensor repeated(const Shape& shape, double value) {
  return filled(DType::kF32, shape, Scalar::of(DType::kF32, value));
}

}  // namespace spool::nn
