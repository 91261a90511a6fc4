#pragma once

#include "devices/device.hpp"

namespace spool {
namespace gpu {
struct Abilities;
struct Backend;
}  // namespace gpu

/// The devices that work on this machine. The first call loads the GPUs' libraries to find out.
std::span<const char* const> device_names();

/// The name of a GPU may end in the number of an adapter, as in "cuda:1". Refuses an unknown name,
/// and says of an absent device what is missing. No threads means as many as the process may use.
/// Devices that are opened by one name can use each other's buffers.
std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads = 0);

/// Present or not.
std::span<const gpu::Backend* const> gpu_backends();

/// What any adapter of the device can do, present or not; null if it is not a GPU. Refuses an
/// unknown name.
const gpu::Abilities* abilities_of(std::string_view name);

}  // namespace spool
