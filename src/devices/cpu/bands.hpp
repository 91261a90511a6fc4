// Launches whose tensors would not stay in a core's cache go in bands: a thread takes a few rows
// through all of them. Each band is a small run of its own, planned for one thread, so the kernels
// know nothing of it and no result changes.
#pragma once

#include "devices/cpu/chain.hpp"
#include "devices/cpu/planning.hpp"

namespace spool::cpu {

/// One step for all the chain's launches. `alone` has one thread.
host::Step plan_bands(const Engine& engine, const Engine& alone, const Chain& chain,
                      const std::vector<Slot>& slots);

}  // namespace spool::cpu
