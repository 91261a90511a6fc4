#pragma once

#include "tape/verify.hpp"

namespace spool::tape {

/// Refuses a function in which some path reads a register before writing it. Its registers and
/// jumps must be in range, and its last instruction must not fall through.
void check_definitions(const Function& function, Site& site);

}  // namespace spool::tape
