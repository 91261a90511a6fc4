#include "devices/registry.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/text.hpp"
#include "devices/cpu/cpu_device.hpp"
#include "devices/gpu/gpu_device.hpp"
#include "devices/reference/reference_device.hpp"

namespace spool {
namespace {

constexpr std::array kBackends{&gpu::kWebGpu, &gpu::kCuda};

thread_local const ExtraDevice* latest_extra = nullptr;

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

ExtraDevice::ExtraDevice(std::string name, Open open)
    : name_(std::move(name)), open_(std::move(open)), earlier_(std::exchange(latest_extra, this)) {}

ExtraDevice::~ExtraDevice() { latest_extra = earlier_; }

std::unique_ptr<Device> open_device(std::string_view name, std::size_t threads) {
  for (const ExtraDevice* extra = latest_extra; extra != nullptr; extra = extra->earlier_) {
    if (extra->name_ == name) return extra->open_(threads);
  }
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

gpu::Adapter adapter_of(std::string_view name) {
  const Choice choice = parse(name);
  if (choice.backend == nullptr) fail("{} is not a GPU", quote(name));
  return choice.backend->adapters().at(choice.adapter);
}

}  // namespace spool
