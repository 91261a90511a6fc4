// What a profile or a picture calls a launch.
#pragma once

#include "devices/device.hpp"

namespace spool {

/// The operators of the kernel's expression, each once.
std::vector<std::string_view> operator_names(const Kernel& kernel);

/// The primitive and the operators that are fused into it: "conv {add, relu}".
std::string kernel_label(const Kernel& kernel);

/// The main operands, with packed weights in their own shape, and the first result:
/// "f32[8,64], f32[64,10] -> f32[8,10]".
std::string shapes_label(const RunLaunch& launch, const std::vector<Slot>& slots);

}  // namespace spool
