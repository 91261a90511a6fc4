// Timing launches where they happen: in the plans of an ordinary call.
#pragma once

#include <map>
#include <tuple>

#include "devices/stopwatch.hpp"
#include "devices/work.hpp"

namespace spool {

/// A kernel of the tape with one set of shapes.
struct LaunchSite {
  std::string primitive;
  std::string kernel;  ///< As `kernel_label`.
  std::string shapes;  ///< As `shapes_label`.
  /// First the node that its time is put down to, which may be "", and then those fused with it.
  std::vector<std::string> nodes;
  Work work;

  auto key() const { return std::tie(kernel, shapes, nodes, work.flops, work.bytes); }
  bool operator<(const LaunchSite& other) const { return key() < other.key(); }
};

struct Tally {
  double launches = 0;
  double seconds = 0;
};

struct TimedLaunch {
  std::size_t site;
  double start;  ///< In seconds, from the start of the call.
  double seconds;
  std::size_t live_bytes;  ///< Of the tensors that launches have made, and that are still held.
};

struct TimedCall {
  /// A timeline ends after this many launches. The other members take in all.
  static constexpr std::size_t kMostLaunches = 100'000;

  double seconds = 0;
  double kernel_seconds = 0;
  std::size_t peak_bytes = 0;
  bool was_awaited = false;    ///< As in `LaunchCost`.
  std::vector<Tally> tallies;  ///< By site. It may stop short of those that the call did not reach.
  std::vector<TimedLaunch> timeline;
};

/// Another device, whose plans it can have measure themselves. It is for one caller, and must
/// outlive the buffers that it allocates.
class TimingDevice final : public Device {
 public:
  explicit TimingDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  /// Outside these two, plans are executed as ever.
  void begin_call();
  TimedCall end_call();

  const std::vector<LaunchSite>& sites() const { return sites_; }

  std::unique_ptr<Plan> plan(Run run) override;
  Buffer allocate(std::size_t bytes) override;
  DeviceTensor upload(const Tensor& tensor) override { return device_->upload(tensor); }
  Tensor download(const DeviceTensor& tensor) override { return device_->download(tensor); }
  DeviceTensor clone(const DeviceTensor& tensor) override { return device_->clone(tensor); }

 private:
  class TimingPlan;

  std::size_t site_of(const RunLaunch& launch, const std::vector<Slot>& slots);

  std::unique_ptr<Device> device_;
  std::vector<LaunchSite> sites_;
  std::map<LaunchSite, std::size_t> numbers_;  ///< Of the sites.
  std::size_t allocated_bytes_ = 0;
  std::size_t workspace_bytes_ = 0;  ///< The part of those that is the caller's one workspace.
  std::optional<TimedCall> call_;
  Stopwatch watch_;  ///< Since that began.
};

}  // namespace spool
