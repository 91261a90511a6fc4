#include "devices/gpu/webgpu/api.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"

namespace spool::gpu::wgpu {
namespace {

#ifdef __APPLE__
const std::string kExtension = ".dylib";
#else
const std::string kExtension = ".so";
#endif

std::string format_version(std::uint32_t version) {
  return fmt::format("{}.{}.{}.{}", version >> 24, version >> 16 & 255, version >> 8 & 255,
                     version & 255);
}

/// Mesa writes to standard error when it finds no display, as its layer for choosing a device looks
/// for one, and when it opens a driver that has not been certified.
void quieten_mesa() {
  if (std::getenv("MESA_VK_DEVICE_SELECT") == nullptr) setenv("NODEVICE_SELECT", "1", 0);
  setenv("MESA_VK_IGNORE_CONFORMANCE_WARNING", "true", 0);
}

Found describe(Adapter* adapter) {
  AdapterInfo info{};
  api().get_info(adapter, &info);
  const std::string_view kind = info.type == AdapterType::kDiscrete     ? "discrete GPU"
                                : info.type == AdapterType::kIntegrated ? "integrated GPU"
                                : info.type == AdapterType::kSoftware   ? "software"
                                                                        : "GPU";
  const std::string_view backend = info.backend == BackendType::kVulkan  ? "Vulkan"
                                   : info.backend == BackendType::kMetal ? "Metal"
                                                                         : "Direct3D 12";
  Found found{adapter, info.type, std::string(info.name.view()),
              fmt::format("{}, {}", kind, backend)};
  if (!info.driver_version.view().empty()) (found.details += ", ") += info.driver_version.view();
  api().free_info(info);
  return found;
}

std::vector<Found> find_adapters() {
  const Api& functions = api();
  fork_guard.arm();
  quieten_mesa();
  const InstanceExtras extras;
  const InstanceDescriptor descriptor{&extras};
  static Instance* const instance = functions.make_instance(&descriptor);
  std::vector<Adapter*> handles(functions.list_adapters(instance, nullptr, nullptr));
  if (!handles.empty()) functions.list_adapters(instance, nullptr, handles.data());

  std::vector<Found> found(handles.size());
  std::ranges::transform(handles, found.begin(), describe);
  std::ranges::stable_sort(found, {}, [](const Found& adapter) {
    return std::pair(adapter.type == AdapterType::kSoftware, adapter.type);
  });
  return found;
}

}  // namespace

Library find_library() {
  const char* const chosen = std::getenv("SPOOL_WGPU_LIBRARY");
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  std::vector<std::filesystem::path> candidates;
  if (is_chosen) {
    candidates.emplace_back(chosen);
  } else {
    for (const std::filesystem::path& folder : package_folders())
      candidates.push_back(folder / "wgpu/resources" / ("libwgpu_native-release" + kExtension));
    candidates.emplace_back("libwgpu_native" + kExtension);
  }
  Library library(candidates);
  const std::string remedy = fmt::format(
      "`pip install 'spoolvm[webgpu]'` brings it, in the wheel {}; or set SPOOL_WGPU_LIBRARY to "
      "the path of its libwgpu_native{}",
      kWheel, kExtension);
  if (!library) {
    fail("WebGPU needs wgpu-native {}, which {}. {}", format_version(kVersion),
         is_chosen ? "cannot be loaded from SPOOL_WGPU_LIBRARY: " + library.failure()
                   : "is not installed",
         remedy);
  }
  if (const std::uint32_t version = library.symbol<std::uint32_t()>("wgpuGetVersion")();
      version != kVersion) {
    fail("WebGPU needs wgpu-native {}, and {} is {}. {}", format_version(kVersion),
         library.path().string(), format_version(version), remedy);
  }
  return library;
}

// Neither is ever destroyed, since other statics may own objects of the library.

const Api& api() {
  fork_guard.check();
  static const Api& functions = *new Api{find_library()};
  return functions;
}

const std::vector<Found>& adapters() {
  fork_guard.check();
  static const auto& found = *new std::vector<Found>(find_adapters());
  if (found.empty()) {
    fail(
        "WebGPU finds no adapter. Install your graphics card's Vulkan driver; on Debian, "
        "`apt install libvulkan1 mesa-vulkan-drivers` has those for AMD and Intel, and one in "
        "software");
  }
  return found;
}

}  // namespace spool::gpu::wgpu
