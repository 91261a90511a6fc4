// Where the time of a call goes.
#pragma once

#include "inspect/profile_device.hpp"
#include "inspect/profile_peaks.hpp"

namespace spool {

struct ProfileOptions {
  std::string model;  ///< What reports call it.
  std::string function = "predict";
  SessionOptions session{};
  std::size_t calls = 0;  ///< 0 means for two seconds, and from 3 to 1,000.
};

/// Every figure is for one call: the mean of the middle half of those made, so that a call that the
/// machine held up does not count, and parts still add up to their whole.
struct Profile {
  ProfileOptions options;  ///< With the number of calls that were made of each kind.
  NamedTensors inputs;
  Peaks peaks{};
  double plain_seconds = 0;  ///< Of a call in which no launch is timed.
  std::size_t weight_bytes = 0;
  std::vector<LaunchSite> sites{};
  std::vector<Tally> tallies{};  ///< By site.
  TimedCall example{};           ///< One typical call.
  /// What a reader must know of how this one was taken, in sentences.
  std::vector<std::string> notes{};
};

/// Warms a session of its own, and then makes plain and timed calls in turn, so that both meet the
/// same machine. Each call starts from the globals that the last left, and imports give zeros.
Profile profile(const Tape& tape, const NamedTensors& inputs, const ProfileOptions& options);

}  // namespace spool
