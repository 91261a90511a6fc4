#include <algorithm>

#include "devices/host/host_device.hpp"
#include "devices/stopwatch.hpp"

namespace spool::host {
namespace {

class HostPlan final : public Plan {
 public:
  HostPlan(const std::vector<Slot>& slots, std::vector<Step> steps) {
    std::vector<const MemoryNeeds*> needs;
    for (const Step& step : steps) needs.push_back(&step);
    layout_ = lay_out(slots, needs, kAlignment);
    const auto add = [&](std::size_t slot, std::int64_t element) {
      addresses_.emplace_back(layout_.addresses[slot]).offset +=
          static_cast<std::size_t>(element) * byte_size(slots[slot].dtype);
    };
    for (Step& step : steps) {
      for (const auto& [slot, view] : step.launch.inputs) add(slot, view.offset);
      for (const std::size_t slot : step.launch.results) add(slot, 0);
      steps_.push_back({step.launch.kernel, std::move(step.body), step.launch.inputs.size(),
                        step.launch.results.size(), layout_.scratch[steps_.size()],
                        step.is_preparation});
    }
    pointers_.resize(addresses_.size());
  }

  std::size_t workspace_bytes() const override { return layout_.workspace_bytes; }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    return layout_.overwritten_by(output);
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    locate(ports, workspace);
    run(workspace, [](const Ready&) {});
  }

  std::vector<LaunchCost> measure(std::span<const void* const> ports,
                                  const void* workspace) override {
    std::vector<LaunchCost> costs;
    costs.reserve(steps_.size());
    LaunchCost cost;
    const std::size_t* live_bytes = layout_.live_bytes.data();
    locate(ports, workspace);
    const Stopwatch watch;
    run(workspace, [&](const Ready& step) {
      cost.live_bytes = std::max(cost.live_bytes, *live_bytes++);
      if (step.is_preparation) return;
      const double now = watch.seconds();
      cost.seconds = now - cost.start;
      costs.push_back(cost);
      cost = {.start = now};
    });
    return costs;
  }

 private:
  struct Ready {
    const Kernel* kernel;
    Body body;
    std::size_t inputs;
    std::size_t results;
    std::size_t scratch;
    bool is_preparation;
  };

  static void* at(const void* base, std::size_t offset) {
    return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
  }

  void locate(std::span<const void* const> ports, const void* workspace) {
    for (std::size_t i = 0; i < addresses_.size(); ++i)
      pointers_[i] = at(addresses_[i].base(ports, workspace), addresses_[i].offset);
  }

  template <class Done>
  void run(const void* workspace, const Done& done) {
    void* const* next = pointers_.data();
    for (const Ready& step : steps_) {
      const Buffers buffers{
          {next, step.inputs}, {next + step.inputs, step.results}, at(workspace, step.scratch)};
      with_context([&] { return describe(step.kernel->primitive->name, step.kernel->source); },
                   [&] { step.body(buffers); });
      next += step.inputs + step.results;
      done(step);
    }
  }

  Layout layout_;
  std::vector<Ready> steps_;
  std::vector<Address> addresses_;  ///< Of each step's inputs and results, in order.
  std::vector<void*> pointers_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const std::vector<Slot>& slots, std::vector<Step> steps) {
  return std::make_unique<HostPlan>(slots, std::move(steps));
}

}  // namespace spool::host
