// Launches whose tensors would not stay in a core's cache go in bands: a thread takes a few rows
// through all of them. Each band is a small run of its own, planned for one thread, so the kernels
// know nothing of it and no result changes.
#pragma once

#include "devices/cpu/chain.hpp"
#include "devices/cpu/planning.hpp"

namespace spool::cpu {

/// The chains that together gain the most, in order. They have only launches that `is_free` allows.
std::vector<Chain> choose_chains(const Run& run, std::int64_t threads,
                                 const std::function<bool(const RunLaunch&)>& is_free);

/// One step for all the chain's launches. `alone` has one thread.
host::Step plan_bands(const Engine& engine, const Engine& alone, const Chain& chain,
                      const std::vector<Slot>& slots);

}  // namespace spool::cpu
