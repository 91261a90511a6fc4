// What a launch has to do, worked out from its shapes alone, and so the same on every device.
#pragma once

#include "devices/device.hpp"

namespace spool {

struct Work {
  /// By the textbook's method. A multiply-add is two, and any other step of an expression but a
  /// cast is one, be it on integers or an exponential. Moving, sorting and random bits are none.
  double flops = 0;
  /// Each element that it needs read once, and each that it changes written once.
  double bytes = 0;
};

Work work_of(const RunLaunch& launch, const std::vector<Slot>& slots);

/// Bounds the launch's time on the host's devices, but for a constant factor: the arithmetic, each
/// element of each view and result, each step of an expression, and what sorting compares.
double operations_of(const RunLaunch& launch, const std::vector<Slot>& slots);

/// The steps of the kernel's expression that compute something.
std::vector<ScalarOp> operators_of(const Kernel& kernel);

/// An input's sizes. Packed weights have those that they stand for.
Shape unpacked_shape(const RunLaunch& launch, std::size_t input);

}  // namespace spool
