// A profile, summed up in tables.
#pragma once

#include "inspect/profile.hpp"

namespace spool {

/// The launches of one call that have something in common. A rate is NaN if they took no time.
struct ProfileRow {
  std::string name;
  std::string detail{};     ///< A kernel's shapes, or a node's kernels.
  std::string primitive{};  ///< The one that took most of its time.
  /// Those that it does work for, but for the one that it is named after.
  std::vector<std::string> nodes{};
  std::vector<std::size_t> sites{};
  double launches = 0;
  double seconds = 0;
  Work work{};

  double gflops() const { return per_nanosecond(work.flops); }
  double gbps() const { return per_nanosecond(work.bytes); }
  /// Whether its bytes would take longer at the peak than its arithmetic would.
  bool is_memory_bound(const Peaks& peaks) const {
    return work.bytes / peaks.bytes >= work.flops / peaks.flops;
  }
  /// Its rate as a share of the peak that bounds it.
  double of_peak(const Peaks& peaks) const {
    return 1e9 * (is_memory_bound(peaks) ? gbps() / peaks.bytes : gflops() / peaks.flops);
  }

 private:
  double per_nanosecond(double amount) const;
};

/// Each table has every launch in just one row, and the longest row first.
struct ProfileTables {
  explicit ProfileTables(const Profile& profile);

  ProfileRow total{};
  double backward_seconds = 0;
  std::vector<ProfileRow> primitives;
  std::vector<ProfileRow> kernels;  ///< Launches with the same operators and shapes share a row.
  std::vector<ProfileRow> nodes;    ///< A node's backward pass has a row of its own.
};

}  // namespace spool
