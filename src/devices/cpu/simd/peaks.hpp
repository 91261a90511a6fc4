// Loops that do nothing useful as fast as a core can, to find what bounds the other kernels.
#pragma once

#include <cstdint>

namespace spool::cpu::simd {

struct PeakKernels {
  const char* target;  ///< Such as "AVX2".
  std::int64_t flops_per_round;
  /// Independent multiply-adds in registers. The result only keeps them from being optimised away.
  float (*multiply_add)(std::int64_t rounds, float factor);
  /// Reads each element and writes it back.
  void (*scale)(float* x, std::int64_t count, float factor);
};

/// For the same target as the other kernels.
PeakKernels peak_kernels();

}  // namespace spool::cpu::simd
