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

/// The primitive and the operators that are fused into it: "conv {add, relu}".
std::string kernel_label(const Kernel& kernel);

/// The main operands, with packed weights in their own shape, and the first result:
/// "f32[8,64], f32[64,10] -> f32[8,10]".
std::string shapes_label(const RunLaunch& launch, const std::vector<Slot>& slots);

}  // namespace spool
