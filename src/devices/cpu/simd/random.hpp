// The kernel of random numbers.
#pragma once

#include "devices/cpu/simd/kernels.hpp"
#include "primitives/philox.hpp"

namespace spool::cpu::simd {

struct RandomKernels {
  /// The first `count` words of a stream.
  void (*philox)(const primitives::Philox& stream, std::uint32_t* words, std::int64_t count);
};

}  // namespace spool::cpu::simd
