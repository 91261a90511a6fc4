// Shared libraries that are loaded at run time, so that one build works with or without them.
#pragma once

#include <atomic>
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

  /// The folder of the file that has this function, wherever the system found it.
  std::filesystem::path folder_of(const char* name) const;

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
  std::filesystem::path path_;
  std::string failure_;
};

/// A forked child has none of a driver's threads, and its locks may be held for ever. So once a
/// driver has started, a child must not call it, even to free things.
class ForkGuard {
 public:
  explicit constexpr ForkGuard(const char* name) : name_(name) {}

  /// Says that the driver has started.
  void arm();
  bool is_forked() const;
  /// Throws if it is.
  void check() const;

 private:
  const char* name_;
  std::atomic<int> armed_in_ = 0;  ///< The generation of that process.
};

/// The program, shared library or Python module that this code is in.
std::filesystem::path own_file();

/// The folders of installed Python packages, where a wheel may have brought a library: the one
/// that holds our own package, and those of the Python environments that this program belongs to.
std::vector<std::filesystem::path> package_folders();

}  // namespace spool::gpu
