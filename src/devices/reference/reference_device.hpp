#pragma once

#include "devices/device.hpp"

namespace spool::reference {

/// Runs each primitive's plain loop, on the calling thread. Slow, and plainly right: the other
/// devices are tested against it.
std::unique_ptr<Device> open();

}  // namespace spool::reference
