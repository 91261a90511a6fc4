#include <algorithm>
#include <map>
#include <set>

#include "devices/host/arena.hpp"
#include "devices/host/host_device.hpp"

namespace spool::host {
namespace {

using Role = Slot::Role;

class HostPlan final : public Plan {
 public:
  HostPlan(std::vector<Slot> slots, std::vector<Step> steps) {
    Layout layout(std::move(slots), steps);
    for (std::size_t at = 0; at < steps.size(); ++at) {
      Step& step = steps[at];
      const std::size_t scratch = layout.place(step, at, overwritten_);
      for (const auto& [slot, view] : step.launch.inputs) {
        addresses_.push_back(layout.address(slot, view.offset));
      }
      for (const std::size_t slot : step.launch.results)
        addresses_.push_back(layout.address(slot, 0));
      steps_.push_back({step.launch.kernel, std::move(step.body), step.launch.inputs.size(),
                        step.launch.results.size(), scratch});
    }
    workspace_bytes_ = layout.bytes();
    pointers_.resize(addresses_.size());
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    const auto found = overwritten_.find(output);
    return found != overwritten_.end() ? std::optional(found->second) : std::nullopt;
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    const auto at = [](const void* base, std::size_t offset) -> void* {
      return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
    };
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const auto& [role, port, constant, offset] = addresses_[i];
      const void* base = role == Role::kConstant ? constant : workspace;
      pointers_[i] =
          at(role == Role::kConstant || role == Role::kTemporary ? base : ports[port], offset);
    }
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
  struct Address {
    Role role;
    std::size_t port;
    const void* constant;
    std::size_t offset;  ///< In bytes.
  };

  struct Ready {
    const Kernel* kernel;
    Body body;
    std::size_t inputs;
    std::size_t results;
    std::size_t scratch;
  };

  /// Walks the steps in order, placing what each makes and freeing what it was the last to read.
  class Layout {
   public:
    Layout(std::vector<Slot> slots, const std::vector<Step>& steps)
        : slots_(std::move(slots)), offsets_(slots_.size()), last_use_(slots_.size()) {
      for (std::size_t at = 0; at < steps.size(); ++at) {
        for (const SlotView& input : steps[at].launch.inputs) last_use_[input.slot] = at;
        for (const std::size_t result : steps[at].launch.results) last_use_[result] = at;
      }
      keep_updates_in_outputs(steps);
    }

    /// Returns the offset of the step's scratch memory.
    std::size_t place(const Step& step, std::size_t at,
                      std::map<std::size_t, std::size_t>& overwritten) {
      const RunLaunch& launch = step.launch;
      for (std::size_t number = 0; number < launch.results.size(); ++number) {
        const std::size_t slot = launch.results[number];
        const Slot& result = slots_[slot];
        if (continued_.contains(slot)) continue;
        const Role wanted = result.role == Role::kOutput ? Role::kLastInput : Role::kTemporary;
        if (const std::optional<std::size_t> donor = find_donor(step, at, number, wanted)) {
          last_use_[*donor] = kGone;
          offsets_[slot] = offsets_[*donor];
          if (result.role == Role::kOutput) overwritten[result.port] = slots_[*donor].port;
        } else if (result.role == Role::kTemporary) {
          offsets_[slot] = arena_.take(result.bytes());
        }
      }
      const std::size_t scratch = arena_.take(step.scratch_bytes);
      arena_.give_back(scratch, step.scratch_bytes);
      for (const SlotView& input : launch.inputs) release(input.slot, at);
      for (const std::size_t result : launch.results) release(result, at);
      return scratch;
    }

    Address address(std::size_t index, std::int64_t element) const {
      const Slot& slot = slots_[index];
      return {slot.role, slot.port, slot.constant,
              offsets_[index] + static_cast<std::size_t>(element) * byte_size(slot.dtype)};
    }

    std::size_t bytes() const { return arena_.size(); }

   private:
    static constexpr std::size_t kGone = SIZE_MAX;

    /// An update that an output takes over is made in that output's buffer, which may in turn be an
    /// input's. So a table goes through any number of updates and reshapes without a copy.
    void keep_updates_in_outputs(const std::vector<Step>& steps) {
      std::set<std::size_t> updates;
      for (const Step& step : steps) {
        if (step.is_update) updates.insert(step.launch.results[0]);
      }
      for (std::size_t at = steps.size(); at-- > 0;) {
        const std::size_t slot = steps[at].launch.results[0];
        if (slots_[slot].role != Role::kOutput) continue;
        const std::optional<std::size_t> donor = find_donor(steps[at], at, 0, Role::kTemporary);
        if (!donor || !updates.contains(*donor)) continue;
        slots_[*donor].role = Role::kOutput;
        slots_[*donor].port = slots_[slot].port;
        continued_.insert(slot);
      }
    }

    /// An input of this role whose buffer the result can take over.
    std::optional<std::size_t> find_donor(const Step& step, std::size_t at, std::size_t number,
                                          Role wanted) const {
      const Slot& result = slots_[step.launch.results[number]];
      for (const auto& [result_number, input_number] : step.in_place) {
        const SlotView& input = step.launch.inputs[input_number];
        const Slot& donor = slots_[input.slot];
        const auto is_donor = [&](const SlotView& other) { return other.slot == input.slot; };
        if (result_number == number && donor.role == wanted && last_use_[input.slot] == at &&
            donor.dtype == result.dtype && donor.bytes() == result.bytes() &&
            input.view.is_dense() && input.view.count() == element_count(result.shape) &&
            std::ranges::count_if(step.launch.inputs, is_donor) == 1) {
          return input.slot;
        }
      }
      return std::nullopt;
    }

    void release(std::size_t slot, std::size_t at) {
      if (slots_[slot].role != Role::kTemporary || last_use_[slot] != at) return;
      arena_.give_back(offsets_[slot], slots_[slot].bytes());
      last_use_[slot] = kGone;
    }

    std::vector<Slot> slots_;
    std::vector<std::size_t> offsets_;
    std::vector<std::size_t> last_use_;
    std::set<std::size_t> continued_;  ///< The outputs whose buffer holds an update before them.
    Arena arena_;
  };

  std::vector<Ready> steps_;
  std::vector<Address> addresses_;  ///< Of each step's inputs and results, in order.
  std::vector<void*> pointers_;
  std::map<std::size_t, std::size_t> overwritten_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Plan> make_plan(std::vector<Slot> slots, std::vector<Step> steps) {
  return std::make_unique<HostPlan>(std::move(slots), std::move(steps));
}

}  // namespace spool::host
