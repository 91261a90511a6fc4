// The kernels of softmax and layer normalisation.
#pragma once

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// Each works on one row, whose result may be its input.
struct RowKernels {
  /// Of x * scale + bias, where the bias may be null. Returns whether that was all -inf.
  bool (*softmax)(float* y, const float* x, std::int64_t count, float scale, const float* bias);
  /// log(softmax(x)) is (x - largest) - log_total.
  struct LogSum {
    float largest;
    float log_total;
  };
  LogSum (*log_sum)(const float* x, std::int64_t count);
  void (*log_softmax)(float* y, const float* x, std::int64_t count);
  void (*normalize)(float* y, const float* x, std::int64_t count, const float* scale,
                    const float* bias, float epsilon);
};

}  // namespace spool::cpu::simd
