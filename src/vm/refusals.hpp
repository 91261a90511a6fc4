#pragma once

#include "tape/program.hpp"

namespace spool::vm {

/// Each kernel that the device cannot run, and why: "map 'scale': WebGPU has no f64". The device
/// need not be present.
std::vector<std::string> refusals(const tape::Program& program, std::string_view device);

/// Lists them all in one error.
void check_runs_on(const tape::Program& program, std::string_view device);

}  // namespace spool::vm
