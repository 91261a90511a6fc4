#pragma once

#include <functional>

#include "tape/program.hpp"
#include "tape/register_set.hpp"

namespace spool::vm {

/// For each instruction, the tensor registers that can be let go when control arrives there.
using Releases = std::vector<std::vector<std::uint32_t>>;

/// Calls `visit` for each instruction of a verified function, from the last to the first, with the
/// tensor registers that may still be read after it. Returns the registers that one way out of a
/// branch needs and the other does not. Refuses a function that would take too long to analyse.
Releases trace_liveness(const tape::Function& function,
                        const std::function<void(std::size_t, const tape::RegisterSet&)>& visit);

}  // namespace spool::vm
