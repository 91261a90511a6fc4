// Which launches of a run go in bands together.
#pragma once

#include <functional>

#include "devices/cpu/chain.hpp"

namespace spool::cpu {

/// Moves small launches out from between large ones that could share bands. Gives the old position
/// of each launch, or nothing if none has moved.
std::vector<std::size_t> close_ranks(Run& run, std::int64_t threads);

/// The chains that together gain the most, in order. They have only launches that `is_free` allows.
/// Every sum that goes in groups is in one, if need be alone.
std::vector<Chain> choose_chains(const Run& run, std::int64_t threads,
                                 const std::function<bool(const RunLaunch&)>& is_free);

}  // namespace spool::cpu
