// What a tool needs to call a tape on a machine of its own, in the place of a session and its host.
#pragma once

#include "vm/machine.hpp"

namespace spool {

/// Binds each import to a function that gives zeros. A free size is that of its name in the inputs,
/// or else of its axis in the first input of the same rank, or else 1.
void bind_zeros(vm::Machine& machine);

/// Refuses an input that none of the ports is named for, with the nearest names.
void refuse_unknown_inputs(const NamedTensors& inputs, std::span<const tape::Port> ports);

/// The inputs in the order of the signature. Refuses one that is missing or unknown.
std::vector<Tensor> in_port_order(const tape::Signature& signature, const NamedTensors& inputs);

}  // namespace spool
