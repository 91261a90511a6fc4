#include <algorithm>
#include <numeric>

#include "core/cancel.hpp"
#include "devices/fences.hpp"
#include "devices/host/host_device.hpp"
#include "devices/stopwatch.hpp"

namespace spool::host {
namespace {

class HostPlan final : public Plan {
 public:
  HostPlan(const std::vector<Slot>& slots, std::vector<Step> steps, std::vector<std::size_t> order)
      : order_(std::move(order)) {
    std::vector<const MemoryNeeds*> needs;
    for (const Step& step : steps) needs.push_back(&step);
    layout_ = lay_out(slots, needs, kAlignment);
    const auto add = [&](std::size_t slot, std::int64_t element) {
      addresses_.emplace_back(layout_.addresses[slot]).offset +=
          static_cast<std::size_t>(element) * byte_size(slots[slot].dtype);
    };
    for (Step& step : steps) {
      for (const auto& [slot, view] : step.launch.inputs) add(slot, view.offset);
      for (const std::size_t slot : step.launch.results) add(slot, step.result_offset);
      if constexpr (kHasFences) parts_.push_back(parts_of(step, slots));
      most_launches_ = std::max(most_launches_, step.launches);
      steps_.push_back({step.launch.kernel, std::move(step.body), step.launch.inputs.size(),
                        step.launch.results.size(), layout_.scratch[steps_.size()], step.launches});
    }
  }

  std::size_t workspace_bytes() const override { return layout_.workspace_bytes; }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    return layout_.overwritten_by(output);
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    run(ports, workspace, {}, [](const Ready&) {});
  }

  std::vector<LaunchCost> measure(std::span<const void* const> ports,
                                  const void* workspace) override {
    std::vector<LaunchCost> costs;
    costs.reserve(steps_.size());
    LaunchCost cost;
    const std::size_t* live_bytes = layout_.live_bytes.data();
    std::vector<double> shares(most_launches_);
    const Stopwatch watch;
    run(ports, workspace, shares, [&](const Ready& step) {
      cost.live_bytes = std::max(cost.live_bytes, *live_bytes++);
      if (step.launches == 0) return;
      const double seconds = watch.seconds() - cost.start;
      const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
      for (double& share : std::span(shares).first(step.launches)) {
        cost.seconds = total > 0 ? seconds * std::exchange(share, 0) / total : seconds;
        costs.push_back(cost);
        cost.start += cost.seconds;
      }
      cost.live_bytes = 0;
    });
    std::vector<LaunchCost> by_launch = costs;
    for (std::size_t at = 0; at < order_.size(); ++at) by_launch[order_[at]] = costs[at];
    return by_launch;
  }

 private:
  struct Ready {
    const Kernel* kernel;
    Body body;
    std::size_t inputs;
    std::size_t results;
    std::size_t scratch;
    std::size_t launches;
  };

  /// Of the workspace.
  struct Part {
    std::size_t offset;
    std::size_t bytes;
  };

  /// Those that the next step to be added may touch.
  std::vector<Part> parts_of(const Step& step, const std::vector<Slot>& slots) const {
    std::vector<Part> parts{{layout_.scratch[steps_.size()], step.scratch_bytes}};
    const auto add = [&](std::size_t slot) {
      const Address& address = layout_.addresses[slot];
      if (address.role == Slot::Role::kTemporary)
        parts.push_back({address.offset, slots[slot].bytes()});
    };
    for (const SlotView& input : step.launch.inputs) add(input.slot);
    std::ranges::for_each(step.launch.results, add);
    return parts;
  }

  template <class Action>
  void with_parts(const Ready& step, const void* workspace, const Action& action) const {
    if constexpr (kHasFences) {
      for (const Part& part : parts_[static_cast<std::size_t>(&step - steps_.data())])
        action(at(workspace, part.offset), part.bytes);
    }
  }

  static void* at(const void* base, std::size_t offset) {
    return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
  }

  template <class Done>
  void run(std::span<const void* const> ports, const void* workspace, std::span<double> shares,
           const Done& done) const {
    std::array<void*, 32> few;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::vector<void*> many;
    const Address* next = addresses_.data();
    const Fenced fenced(workspace, layout_.workspace_bytes);
    for (const Ready& step : steps_) {
      poll_cancel();
      const std::size_t count = step.inputs + step.results;
      if (count > few.size()) many.resize(count);
      void** const pointers = count > few.size() ? many.data() : few.data();
      for (std::size_t i = 0; i < count; ++i, ++next)
        pointers[i] = at(next->base(ports, workspace), next->offset);
      const Buffers buffers{{pointers, step.inputs},
                            {pointers + step.inputs, step.results},
                            at(workspace, step.scratch),
                            shares};
      with_parts(step, workspace, open_up);
      with_context([&] { return describe(step.kernel->primitive->name, step.kernel->source); },
                   [&] { step.body(buffers); });
      with_parts(step, workspace, fence_off);
      done(step);
    }
  }

  std::vector<std::size_t> order_;
  Layout layout_;
  std::vector<Ready> steps_;
  std::vector<Address> addresses_;        ///< Of each step's inputs and results, in order.
  std::vector<std::vector<Part>> parts_;  ///< Of each step, if there are fences.
  std::size_t most_launches_ = 1;         ///< Of one step.
};

}  // namespace

std::unique_ptr<Plan> make_plan(const std::vector<Slot>& slots, std::vector<Step> steps,
                                std::vector<std::size_t> order) {
  return std::make_unique<HostPlan>(slots, std::move(steps), std::move(order));
}

}  // namespace spool::host
