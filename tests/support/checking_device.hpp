#pragma once

#include "devices/device.hpp"

namespace spool::testing {

/// Runs each launch by itself on the reference device and on the CPU device, for each SIMD
/// target that this machine can run. Each target must give the same bits on 1, 2 and 3 threads. It
/// fails the test where they disagree. Every buffer lies between guards, which must stay as they
/// are, and whose NaNs spoil any result that reads them.
std::unique_ptr<Device> open_checking_device(double tolerance);

/// Likewise for a device with memory of its own, where each launch must give the same bits twice.
/// If it has no f64, it must refuse the launches that need that.
std::unique_ptr<Device> open_checking_device(double tolerance, std::unique_ptr<Device> checked,
                                             bool has_f64);

}  // namespace spool::testing
