#include "devices/layout.hpp"

#include <algorithm>
#include <set>

#include "devices/arena.hpp"

namespace spool {
namespace {

using Role = Slot::Role;
using Steps = std::span<const MemoryNeeds* const>;

/// Walks the steps in order, placing what each makes and freeing what it was the last to read.
class Placer {
 public:
  Placer(std::vector<Slot> slots, Steps steps, std::size_t alignment)
      : slots_(std::move(slots)),
        offsets_(slots_.size()),
        last_use_(slots_.size()),
        arena_(alignment) {
    for (std::size_t at = 0; at < steps.size(); ++at) {
      for (const SlotView& input : steps[at]->launch.inputs) last_use_[input.slot] = at;
      for (const std::size_t result : steps[at]->launch.results) last_use_[result] = at;
    }
    keep_updates_in_outputs(steps);
  }

  /// Adds to the layout all that it says of the step.
  void place(const MemoryNeeds& step, std::size_t at, Layout& layout) {
    const RunLaunch& launch = step.launch;
    for (std::size_t number = 0; number < launch.results.size(); ++number) {
      const std::size_t slot = launch.results[number];
      const Slot& result = slots_[slot];
      if (continued_.contains(slot) || !written_.insert(slot).second) continue;
      const Role wanted = result.role == Role::kOutput ? Role::kLastInput : Role::kTemporary;
      if (const std::optional<std::size_t> donor = find_donor(step, at, number, wanted)) {
        last_use_[*donor] = kGone;
        offsets_[slot] = offsets_[*donor];
        if (result.role == Role::kOutput) layout.overwritten[result.port] = slots_[*donor].port;
      } else if (result.role == Role::kTemporary) {
        offsets_[slot] = arena_.take(result.bytes());
      } else {
        output_bytes_ += result.bytes();
      }
    }
    const std::size_t scratch = arena_.take(step.scratch_bytes);
    layout.scratch.push_back(scratch);
    layout.live_bytes.push_back(arena_.taken() + output_bytes_);
    arena_.give_back(scratch, step.scratch_bytes);
    for (const SlotView& input : launch.inputs) release(input.slot, at);
    for (const std::size_t result : launch.results) release(result, at);
  }

  Address address(std::size_t index) const {
    const Slot& slot = slots_[index];
    if (slot.role == Role::kTemporary) return {slot.role, 0, nullptr, offsets_[index]};
    return {slot.role, slot.port, slot.constant, 0};
  }

  std::size_t bytes() const { return arena_.size(); }

 private:
  static constexpr std::size_t kGone = SIZE_MAX;

  /// An update that an output takes over is made in that output's buffer, which may in turn be an
  /// input's. So a table goes through any number of updates and reshapes without a copy.
  void keep_updates_in_outputs(Steps steps) {
    std::set<std::size_t> updates;
    for (const MemoryNeeds* step : steps) {
      if (step->is_update) updates.insert(step->launch.results[0]);
    }
    for (std::size_t at = steps.size(); at-- > 0;) {
      const std::size_t slot = steps[at]->launch.results[0];
      if (slots_[slot].role != Role::kOutput) continue;
      const std::optional<std::size_t> donor = find_donor(*steps[at], at, 0, Role::kTemporary);
      if (!donor || !updates.contains(*donor)) continue;
      slots_[*donor].role = Role::kOutput;
      slots_[*donor].port = slots_[slot].port;
      continued_.insert(slot);
    }
  }

  /// An input of this role whose buffer the result can take over.
  std::optional<std::size_t> find_donor(const MemoryNeeds& step, std::size_t at, std::size_t number,
                                        Role wanted) const {
    const Slot& result = slots_[step.launch.results[number]];
    for (const auto& [result_number, input_number] : step.in_place) {
      const SlotView& input = step.launch.inputs[input_number];
      const Slot& donor = slots_[input.slot];
      const auto is_donor = [&](const SlotView& other) { return other.slot == input.slot; };
      if (result_number == number && donor.role == wanted && last_use_[input.slot] == at &&
          donor.dtype == result.dtype && donor.bytes() == result.bytes() && input.view.is_dense() &&
          input.view.count() == element_count(result.shape) &&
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
  std::set<std::size_t> written_;    ///< Several steps may each write a part of one slot.
  Arena arena_;
  std::size_t output_bytes_ = 0;  ///< Of those that have been made, in buffers of their own.
};

}  // namespace

Layout lay_out(std::vector<Slot> slots, std::span<const MemoryNeeds* const> steps,
               std::size_t alignment) {
  Layout layout;
  layout.addresses.resize(slots.size());
  Placer placer(std::move(slots), steps, alignment);
  for (std::size_t at = 0; at < steps.size(); ++at) placer.place(*steps[at], at, layout);
  for (std::size_t slot = 0; slot < layout.addresses.size(); ++slot)
    layout.addresses[slot] = placer.address(slot);
  layout.workspace_bytes = placer.bytes();
  return layout;
}

}  // namespace spool
