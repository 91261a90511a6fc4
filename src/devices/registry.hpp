#pragma once

#include "devices/device.hpp"

namespace spool {

/// The devices that work on this machine.
std::span<const char* const> device_names();

/// Refuses an unknown name. No threads means as many as the process may use.
std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads = 0);

}  // namespace spool
