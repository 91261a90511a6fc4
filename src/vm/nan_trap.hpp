// Stops a call at its first NaN, and says which node of the model made it. docs/nan.md has the
// rules.
#pragma once

#include <memory>

#include "vm/observer.hpp"

namespace spool::vm {

/// An observer for one machine. It fails a call after the first launch that leaves a NaN which the
/// model did not ask for, with a message of several lines, and may then watch further calls.
/// If the call goes on all the same, it fails again only for a NaN of another origin.
/// With `outputs`, the other results count as read by nobody: they are only kept to be looked at.
std::shared_ptr<Observer> make_nan_trap(std::vector<std::string> outputs = {});

}  // namespace spool::vm
