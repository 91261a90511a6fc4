#include "inspect/profile_device.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "inspect/profile_labels.hpp"
#include "vm/names.hpp"

namespace spool {

class TimingDevice::TimingPlan final : public Plan {
 public:
  TimingPlan(TimingDevice& owner, Run run)
      : owner_(owner), run_(std::move(run)), plan_(owner.device_->plan(run_)) {}

  std::size_t workspace_bytes() const override { return plan_->workspace_bytes(); }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    return plan_->overwritten_by(output);
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    owner_.workspace_bytes_ = std::max(owner_.workspace_bytes_, workspace_bytes());
    if (!owner_.call_) return plan_->execute(ports, workspace);
    if (sites_.empty()) describe();
    const double start = owner_.watch_.seconds();
    const std::vector<LaunchCost> costs = plan_->measure(ports, workspace);
    if (costs.size() != sites_.size()) fail("the device cannot time its kernels");
    note(costs, start, *owner_.call_);
  }

 private:
  /// Not when it is planned, which a loop whose shapes grow does in every plain call too.
  void describe() {
    for (const RunLaunch& launch : run_.launches)
      sites_.push_back(owner_.site_of(launch, run_.slots));
    for (const Slot& slot : run_.slots) {
      if (slot.role == Slot::Role::kOutput && !overwritten_by(slot.port))
        output_bytes_ += slot.bytes();
    }
  }

  void note(std::span<const LaunchCost> costs, double start, TimedCall& call) const {
    // The plan counts what it has in the workspace and its outputs. The rest is from earlier runs.
    const std::size_t own = owner_.workspace_bytes_ + output_bytes_;
    const std::size_t earlier = std::max(owner_.allocated_bytes_, own) - own;
    call.tallies.resize(owner_.sites_.size());
    for (std::size_t i = 0; i < costs.size(); ++i) {
      const LaunchCost& cost = costs[i];
      const std::size_t live_bytes = earlier + cost.live_bytes;
      call.tallies[sites_[i]].launches += 1;
      call.tallies[sites_[i]].seconds += cost.seconds;
      call.kernel_seconds += cost.seconds;
      call.peak_bytes = std::max(call.peak_bytes, live_bytes);
      call.was_awaited = call.was_awaited || cost.was_awaited;
      if (call.timeline.size() < TimedCall::kMostLaunches)
        call.timeline.push_back({sites_[i], start + cost.start, cost.seconds, live_bytes});
    }
  }

  TimingDevice& owner_;
  Run run_;
  std::unique_ptr<Plan> plan_;
  std::vector<std::size_t> sites_;  ///< Of each launch.
  std::size_t output_bytes_ = 0;
};

void TimingDevice::begin_call() {
  call_ = TimedCall();
  watch_ = {};
}

TimedCall TimingDevice::end_call() {
  TimedCall call = std::exchange(call_, std::nullopt).value_or(TimedCall());
  call.seconds = watch_.seconds();
  return call;
}

std::unique_ptr<Plan> TimingDevice::plan(Run run) {
  return std::make_unique<TimingPlan>(*this, std::move(run));
}

Buffer TimingDevice::allocate(std::size_t bytes) {
  Buffer buffer = device_->allocate(bytes);
  const void* address = buffer.get();
  allocated_bytes_ += bytes;
  return {address,
          [this, bytes, buffer = std::move(buffer)](const void*) { allocated_bytes_ -= bytes; }};
}

std::size_t TimingDevice::site_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Kernel& kernel = *launch.kernel;
  std::vector<std::string> nodes = vm::nodes_of(kernel);
  // A result is the last node's, but a product's time is not its epilogue's.
  std::ranges::stable_partition(nodes, [&](const std::string& n) { return n == kernel.source; });
  if (nodes.empty()) nodes.emplace_back();
  const LaunchSite site{std::string(kernel.primitive->name), kernel_label(kernel),
                        shapes_label(launch, slots), std::move(nodes), work_of(launch, slots)};
  const auto [entry, is_new] = numbers_.try_emplace(site, sites_.size());
  if (is_new) sites_.push_back(site);
  return entry->second;
}

}  // namespace spool
