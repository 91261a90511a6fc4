#pragma once

#include "graph/node.hpp"

namespace spool::ops {

/// Runs a `kConv` of these weights, attributes and padding backward, to an image of size `space`.
/// That is its input's gradient, and a transposed convolution. The bias may be no value.
Value convolve_backward(const Value& x, const Value& weights, const Value& bias,
                        const Attributes& attributes, std::span<const Size> before,
                        std::span<const Size> space);

}  // namespace spool::ops
