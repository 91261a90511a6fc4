#include "devices/host/host_device.hpp"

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
                        step.launch.results.size(), layout_.scratch[steps_.size()]});
    }
    pointers_.resize(addresses_.size());
  }

  std::size_t workspace_bytes() const override { return layout_.workspace_bytes; }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    return layout_.overwritten_by(output);
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    const auto at = [](const void* base, std::size_t offset) -> void* {
      return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
    };
    for (std::size_t i = 0; i < addresses_.size(); ++i)
      pointers_[i] = at(addresses_[i].base(ports, workspace), addresses_[i].offset);
    void* const* next = pointers_.data();
    for (const Ready& step : steps_) {
      const Buffers buffers{
          {next, step.inputs}, {next + step.inputs, step.results}, at(workspace, step.scratch)};
      with_context([&] { return describe(step.kernel->primitive->name, step.kernel->source); },
                   [&] { step.body(buffers); });
      next += step.inputs + step.results;
    }
  }

 private:
  struct Ready {
    const Kernel* kernel;
    Body body;
    std::size_t inputs;
    std::size_t results;
    std::size_t scratch;
  };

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
