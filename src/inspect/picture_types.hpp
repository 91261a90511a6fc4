#pragma once

#include "tape/program.hpp"

namespace spool {

/// The type of each register, with its sizes in the symbols of the function's inputs: a tape
/// declares only ranks, so this runs the shape rules on symbols. A size that depends on data,
/// differs from one write to another, or is far too long to read, is the symbol "?".
std::vector<Type> register_types(const tape::Program& program, const tape::Function& function);

}  // namespace spool
