// Which elements of its inputs one element of a launch's results depends on.
#pragma once

#include <optional>

#include "primitives/quantized.hpp"

namespace spool::primitives {

/// In a reach: any position along that axis.
inline constexpr std::int64_t kAnywhere = -1;

/// A position in the input, whose axes may be `kAnywhere`, that covers all which that result at
/// `position` depends on; or none, if it does not depend on that input. It is exact for a kernel
/// that `only_moves`, but for a scatter's updates, and may cover more for the others.
std::optional<Shape> reach(const Kernel& kernel, std::span<const TensorRef> inputs,
                           std::span<const std::int64_t> arguments, std::size_t input,
                           std::size_t result, const Shape& position);

/// How many of a product's inputs come before those of its epilogue.
inline std::size_t factor_count(const Kernel& product) {
  if (product.primitive == &kMatmulInteger) return 3;
  return product.primitive == &kMatmulBlocks && !has_halves(product.attributes) ? 4 : 2;
}

/// The sizes of a product's second input as they were before it was packed, if it is.
inline Shape unpacked_sizes(const Kernel& product, const Shape& sizes) {
  if (!product.attributes.has("packed")) return sizes;
  return with_last(part(sizes, 1, sizes.size()), product.attributes.integer("packed"));
}

/// Whether each element of the result is one of an input, or a fixed number.
bool only_moves(const Kernel& kernel);

/// The position in a tensor of these sizes that is broadcast to `position`.
Shape before_broadcast(const Shape& sizes, const Shape& position);

}  // namespace spool::primitives
