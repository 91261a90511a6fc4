#pragma once

#include "devices/device.hpp"
#include "devices/gpu/driver.hpp"

namespace spool::gpu {

/// Sessions on one adapter share its driver, which lasts as long as the process.
std::unique_ptr<Device> open(const Backend& backend, std::size_t adapter);

/// A device with a driver of its own.
std::unique_ptr<Device> open(std::unique_ptr<Driver> driver);

}  // namespace spool::gpu
