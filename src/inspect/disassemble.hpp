#pragma once

#include <spool/runtime.hpp>

#include <string>

namespace spool {

/// The tape as text: its constants, globals and imports, then each function's instructions.
std::string disassemble(const Tape& tape);

}  // namespace spool
