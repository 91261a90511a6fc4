#pragma once

#include <functional>

#include "devices/device.hpp"

namespace spool {
namespace gpu {
struct Abilities;
struct Adapter;
struct Backend;
}  // namespace gpu

/// The devices that work on this machine. The first call loads the GPUs' libraries to find out.
std::span<const char* const> device_names();

/// The name of a GPU may end in the number of an adapter, as in "cuda:1". Refuses an unknown name,
/// and says of an absent device what is missing. No threads means as many as the process may use.
/// Devices that are opened by one name can use each other's buffers.
std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads = 0);

/// While one lives, `open_device` knows a further name on this thread.
class ExtraDevice {
 public:
  using Open = std::function<std::unique_ptr<Device>(std::size_t threads)>;

  ExtraDevice(std::string name, Open open);
  ExtraDevice(const ExtraDevice&) = delete;
  ExtraDevice& operator=(const ExtraDevice&) = delete;
  ~ExtraDevice();

 private:
  friend std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads);

  std::string name_;
  Open open_;
  const ExtraDevice* earlier_;
};

/// Present or not.
std::span<const gpu::Backend* const> gpu_backends();

/// What any adapter of the device can do, present or not; null if it is not a GPU. Refuses an
/// unknown name.
const gpu::Abilities* abilities_of(std::string_view name);

/// Of a GPU that can be opened.
gpu::Adapter adapter_of(std::string_view name);

}  // namespace spool
