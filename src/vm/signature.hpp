#pragma once

#include "devices/device.hpp"
#include "tape/program.hpp"

namespace spool::vm {

/// Refuses tensors that do not fit their ports: in number, element type, rank or a fixed size, or
/// in that one free size would have two values. `kind` is what the message calls a port.
void check_ports(std::span<const tape::Port> ports, std::span<const Tensor> tensors,
                 std::string_view kind);
void check_ports(std::span<const tape::Port> ports, std::span<const DeviceTensor> tensors,
                 std::string_view kind);

}  // namespace spool::vm
