#pragma once

#include "devices/device.hpp"

namespace spool::cpu {

/// SIMD kernels for this processor, on a pool of threads. No result depends on how many there are.
/// f32 is tuned; what computes in another type mostly runs its reference loop.
std::unique_ptr<Device> open(std::size_t threads);

}  // namespace spool::cpu
