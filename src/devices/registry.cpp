#include "devices/registry.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"
#include "devices/cpu/cpu_device.hpp"
#include "devices/gpu/gpu_device.hpp"
#include "devices/reference/reference_device.hpp"

namespace spool {
namespace {

constexpr std::array kBackends{&gpu::kWebGpu, &gpu::kCuda};

struct Choice {
  const gpu::Backend* backend = nullptr;  ///< Null for the devices of the host.
  std::size_t adapter = 0;
};

Choice parse(std::string_view name) {
  if (name == "cpu" || name == "reference") return {};
  const std::size_t colon = name.find(':');
  const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  std::size_t adapter = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), adapter);
  const auto* found = std::ranges::find(kBackends, name.substr(0, colon), &gpu::Backend::name);
  if (found == kBackends.end() || error != std::errc() || end != number.end()) {
    fail("there is no device {}; there are 'cpu', 'reference', {}", quote(name),
         join(kBackends, [](const gpu::Backend* each) { return quote(each->name); }));
  }
  return {*found, adapter};
}

bool is_present(const gpu::Backend& backend) {
  try {
    return !backend.adapters().empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::span<const char* const> device_names() {
  static const std::vector<const char*> names = [] {
    std::vector<const char*> found{"cpu", "reference"};
    for (const gpu::Backend* backend : kBackends) {
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole literal.
      if (is_present(*backend)) found.push_back(backend->name.data());
    }
    return found;
  }();
  return names;
}

std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads) {
  const Choice choice = parse(name);
  if (choice.backend == nullptr) return name == "cpu" ? cpu::open(threads) : reference::open();
  if (choice.adapter > 0 && choice.adapter >= choice.backend->adapters().size()) {
    fail("there is no device {}; the last adapter is '{}:{}', and `spool devices` lists them",
         quote(name), choice.backend->name, choice.backend->adapters().size() - 1);
  }
  return gpu::open(*choice.backend, choice.adapter);
}

std::span<const gpu::Backend* const> gpu_backends() { return kBackends; }

const gpu::Abilities* abilities_of(std::string_view name) {
  static constexpr gpu::Abilities kWebGpuAbilities;
  const gpu::Backend* backend = parse(name).backend;
  if (backend == nullptr) return nullptr;
  return backend == &gpu::kCuda ? &gpu::kCudaAbilities : &kWebGpuAbilities;
}

}  // namespace spool
