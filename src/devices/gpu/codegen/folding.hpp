// What the kernels share in which several threads work on one line of elements.
#pragma once

#include <algorithm>
#include <bit>

#include "devices/gpu/codegen/scalars.hpp"

namespace spool::gpu {

/// The type of a running total of such elements.
inline DType accumulator(DType dtype) { return find_dtype(register_type(dtype)).value(); }

/// The least power of 2 that covers `count`, up to `most`.
inline std::int64_t lanes_for(std::int64_t count, std::int64_t most) {
  return std::min(most,
                  static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count))));
}

}  // namespace spool::gpu
