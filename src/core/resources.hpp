// How much of the machine this process may use.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace spool {

/// The tightest limits among the process's control groups and their ancestors, in either version.
struct Quota {
  std::optional<double> cores{};
  std::optional<double> bytes{};

  /// `root` holds proc/ and sys/.
  static Quota read(const std::string& root = "");
};

/// Going by the process's affinity, its quota, and the other ranks of its job on this host.
std::size_t usable_cores();

/// The machine's RAM in bytes, or the quota that the process first had if that is less.
std::size_t usable_memory();

}  // namespace spool
