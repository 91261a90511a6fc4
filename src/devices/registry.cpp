#include "devices/registry.hpp"

#include "core/text.hpp"
#include "devices/cpu/cpu_device.hpp"
#include "devices/reference/reference_device.hpp"

namespace spool {

std::span<const char* const> device_names() {
  static constexpr std::array kNames{"cpu", "reference"};
  return kNames;
}

std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads) {
  if (name == "cpu") return cpu::open(threads);
  if (name == "reference") return reference::open();
  fail("there is no device {}; there are {}", quote(name), join(device_names(), quote));
}

}  // namespace spool
