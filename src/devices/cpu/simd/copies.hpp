// The kernel of strided copies.
#pragma once

#include <cstddef>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

struct CopyKernels {
  /// Copies elements of 1, 2, 4 or 8 bytes.
  void (*copy)(Strided<void> to, Strided<const void> from, std::int64_t rows, std::int64_t columns,
               std::size_t element_bytes);
};

}  // namespace spool::cpu::simd
