#pragma once

#include <spool/runtime.hpp>

#include <functional>

namespace spool {

/// Calls a function on the CPU, and gives `emit` the source that a GPU, which need not be present,
/// would compile for each kernel, the first time that it is reached. Imports give zeros.
void generate_shaders(const Tape& tape, const std::string& function, const NamedTensors& inputs,
                      std::string_view device, const std::function<void(const std::string&)>& emit);

}  // namespace spool
