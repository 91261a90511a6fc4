// Shared libraries that are loaded at run time, so that one build works with or without them.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace spool::gpu {

/// It is never unloaded, since a driver may have threads of its own.
class Library {
 public:
  /// Loads the first that will. A bare file name is looked for where the system keeps libraries.
  explicit Library(std::span<const std::filesystem::path> candidates);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::filesystem::path& path() const { return path_; }
  /// What the system said of the last candidate that would not load.
  const std::string& failure() const { return failure_; }

  /// Throws if the library has no such function.
  template <typename Function>
  Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
  std::filesystem::path path_;
  std::string failure_;
};

/// The folders of installed Python packages, where a wheel may have brought a library: the one
/// that holds our own package, and those of the Python environments that this program belongs to.
std::vector<std::filesystem::path> package_folders();

}  // namespace spool::gpu
