#pragma once

#include <spool/tensor.hpp>

#include <bit>
#include <span>

namespace spool {

/// A copy of a file's dense elements, which are in the byte order `order` and need no alignment.
/// Refuses `bytes` that are too few or too many for the shape, before it allocates.
Tensor decode_elements(DType dtype, const Shape& shape, std::span<const std::byte> bytes,
                       std::endian order);

}  // namespace spool
