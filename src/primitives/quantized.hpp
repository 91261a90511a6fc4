// What the devices and the compiler share about products on quantised weights.
#pragma once

#include <array>

#include "primitives/matmul.hpp"

namespace spool::primitives {

/// How many of the first input's last axes are summed over, in row-major order. With several, the
/// windows of an image are rows where they lie, and the product is a convolution.
inline std::size_t depth_axes(const Attributes& attributes) {
  return attributes.has("depth_axes") ? static_cast<std::size_t>(attributes.integer("depth_axes"))
                                      : 1;
}

/// The bytes of a column that lie together in a panel of numbers of 8 bits or fewer.
inline constexpr std::int64_t kWordBytes = 4;

/// What four bits stand for under the attribute "e2m1".
inline constexpr std::array<float, 16> kE2m1{0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                             -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

/// Whether a `matmul_blocks` has floats of 16 bits as its weights, and so neither scales nor zero
/// points.
inline bool has_halves(const Attributes& attributes) { return attributes.integer("bits") == 16; }

}  // namespace spool::primitives
