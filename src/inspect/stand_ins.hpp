// What a tool needs to call a tape on a machine of its own, in the place of a session and its host.
#pragma once

#include <spool/runtime.hpp>

#include <set>

#include "vm/feedback.hpp"

namespace spool {

/// The steps that a call may take if it is made only to learn about the tape, which must come to an
/// end even if the program does not.
std::uint64_t trial_steps();

/// Binds each import to a function that gives zeros. A free size is that of its name in the inputs,
/// or else of its axis in the first input of the same rank, or else 1.
void bind_zeros(vm::Machine& machine);

/// The inputs that are state in a session with these patterns.
std::set<std::string> state_inputs(const Tape& tape, const vm::Links& patterns);

/// The state that such a session would add to the inputs of its first call. None, if some other
/// input is missing.
NamedTensors first_state(const Tape& tape, const std::string& function, const NamedTensors& inputs,
                         const vm::Links& patterns);

/// Refuses an input that none of the ports is named for, with the nearest names.
void refuse_unknown_inputs(const NamedTensors& inputs, std::span<const tape::Port> ports);

/// The inputs in the order of the signature. Refuses one that is missing or unknown.
std::vector<Tensor> in_port_order(const tape::Signature& signature, const NamedTensors& inputs);

}  // namespace spool
