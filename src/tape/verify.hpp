#pragma once

#include "tape/program.hpp"

namespace spool::tape {

/// Refuses a program unless every index is in range, every register is written before it is read,
/// no path runs off the end of a function, and all element types, ranks, counts, attributes and
/// expressions agree. So the interpreter checks none of those again. Sizes are left to run time,
/// and nothing is said about whether the program ends or how much memory it needs.
/// The instructions must match their layouts, as those from `decode` do.
void verify(const Program& program);

}  // namespace spool::tape
