#include "devices/gpu/cuda/api.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.hpp"

namespace spool::gpu::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kStubLibrary = 34, kNoDevice = 100;
constexpr int kOldestMajor = 12;
constexpr std::string_view kInstallDriver =
    "install version 525 or later from https://www.nvidia.com/drivers or your system's packages";

constinit ForkGuard fork_guard("CUDA");

std::string described(const Library& driver, int status) {
  const char* text = nullptr;
  Function<int, const char**>(driver, "cuGetErrorString").attempt(status, &text);
  return fmt::format("{} (error {})", text == nullptr ? "unknown" : text, status);
}

Api start() {
  const Library driver(std::array<fs::path, 1>{"libcuda.so.1"});
  const int status = driver ? Function<unsigned>(driver, "cuInit").attempt(0) : kStubLibrary;
  if (status == kStubLibrary) fail("there is no NVIDIA driver (libcuda.so.1): {}", kInstallDriver);
  if (status == kNoDevice)
    fail("the NVIDIA driver finds no card: see `nvidia-smi`, and $CUDA_VISIBLE_DEVICES if set");
  if (status != 0) fail("the NVIDIA driver does not start: {}", described(driver, status));

  int version = 0;
  Function<int*>(driver, "cuDriverGetVersion").attempt(&version);
  if (version / 1000 < kOldestMajor)
    fail("the NVIDIA driver is too old, being for CUDA {}: {}", version / 1000, kInstallDriver);
  fork_guard.arm();
  return {driver};
}

std::vector<fs::path> toolkit_files(std::string_view name, int newest) {
  std::vector<fs::path> candidates;
  for (int major = newest; major >= kOldestMajor; --major) {
    const std::string file = fmt::format("lib{}.so.{}", name, major);
    // Packages come first, so that PyTorch in the same process gets the version that it expects.
    const std::string package = major > kOldestMajor ? fmt::format("cu{}", major)
                                : name == "nvrtc"    ? "cuda_nvrtc"
                                                     : "cublas";
    for (const fs::path& folder : package_folders())
      candidates.push_back(folder / "nvidia" / package / "lib" / file);
    if (const fs::path home = setting("CUDA_HOME"); !home.empty())
      candidates.push_back(home / "lib64" / file);
    candidates.emplace_back(file);
    candidates.push_back(fs::path("/usr/local/cuda/lib64") / file);
  }
  return candidates;
}

}  // namespace

const Api& api() {
  fork_guard.check();
  static const Api& started = *new Api(start());  // Memory may be freed while the process exits.
  return started;
}

void check(int status, const char* function) {
  if (status == kOutOfMemory) fail("the device is out of memory, in {}", function);
  if (status != 0)
    fail("the CUDA device has failed, in {}: {}", function, described(api().library, status));
}

Library toolkit_library(std::string_view name, int newest) {
  return Library(toolkit_files(name, newest));
}

bool has_toolkit_library(std::string_view name, int newest, const fs::path& toolkit) {
  return std::ranges::any_of(toolkit_files(name, newest), [&](const fs::path& file) {
    std::error_code ignored;
    return fs::exists(file.has_parent_path() ? file : toolkit / file, ignored);
  });
}

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace spool::gpu::cuda
