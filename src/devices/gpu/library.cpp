#include "devices/gpu/library.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>

#include "core/error.hpp"

namespace spool::gpu {

namespace fs = std::filesystem;

namespace {

/// 1, plus the forks since a guard was first armed.
std::atomic<int> generation = 1;

}  // namespace

fs::path own_file() {
  Dl_info info{};
  const bool is_named = dladdr(reinterpret_cast<void*>(&own_file), &info) != 0 &&
                        fs::path(info.dli_fname).is_absolute();
  std::error_code ignored;
  return fs::canonical(is_named ? info.dli_fname : "/proc/self/exe", ignored);
}

Library::Library(std::span<const fs::path> candidates) {
  for (const fs::path& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      path_ = candidate;
      return;
    }
    failure_ = dlerror();
  }
}

void* Library::address(const char* name) const {
  void* const found = dlsym(handle_, name);
  if (found == nullptr) fail("{} has no function {}", path_.string(), name);
  return found;
}

fs::path Library::folder_of(const char* name) const {
  Dl_info info{};
  return dladdr(address(name), &info) != 0 ? fs::path(info.dli_fname).parent_path() : fs::path();
}

void ForkGuard::arm() {
  [[maybe_unused]] static const int counting =
      ::pthread_atfork(nullptr, nullptr, [] { ++generation; });
  armed_in_ = generation.load();
}

bool ForkGuard::is_forked() const { return armed_in_ != 0 && armed_in_ != generation; }

void ForkGuard::check() const {
  if (is_forked()) {
    fail(
        "{} cannot be used in a process forked from one that has used it; in Python, start "
        "processes with multiprocessing's 'spawn' method",
        name_);
  }
}

std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders;
  const auto add_environment = [&](const fs::path& prefix) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(prefix / "lib", ignored)) {
      if (entry.path().filename().string().starts_with("python3"))
        folders.push_back(entry.path() / "site-packages");
    }
  };
  // The file is site-packages/spool/_core.so, or is in a prefix's bin or lib.
  if (const fs::path root = own_file().parent_path().parent_path(); !root.empty()) {
    folders.push_back(root);
    add_environment(root);
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* prefix = std::getenv(variable); prefix != nullptr && *prefix != '\0')
      add_environment(prefix);
  }
  return folders;
}

}  // namespace spool::gpu
