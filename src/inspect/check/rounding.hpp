// How far another runtime's rounding may move a result, judged by the types that lead to it.
#pragma once

#include "graph/node.hpp"
#include "tape/program.hpp"

namespace spool::check {

/// Where a value is quantised, the least difference may become a whole step.
inline constexpr double kQuantizedTolerance = 0.1;

/// A relative tolerance that suits the coarsest type to which a float is rounded on the way to
/// this value. A branch or a loop counts whole.
double tolerance_for(const Value& value);

/// Likewise, for the output of a tape's function that has this number.
double tolerance_for(const tape::Program& program, const tape::Function& function,
                     std::size_t output);

}  // namespace spool::check
