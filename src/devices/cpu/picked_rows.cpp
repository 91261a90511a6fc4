#include "devices/cpu/picked_rows.hpp"

#include <map>

#include "devices/cpu/thread_scratch.hpp"
#include "primitives/gather.hpp"

namespace spool::cpu {
namespace {

using Role = Slot::Role;

struct Pick {
  SlotView table;
  SlotView index;
  primitives::IndexRule rule;
  std::int64_t row_bytes;
};

std::optional<Pick> pick_of(const host::Step& step, const std::vector<Slot>& slots) {
  const RunLaunch& launch = step.launch;
  if (launch.kernel->primitive != &primitives::kGather || step.launches != 1) return std::nullopt;
  const Attributes& attributes = launch.kernel->attributes;
  const SlotView& table = launch.inputs[0];
  const SlotView& index = launch.inputs[1];
  const Slot& row = slots[launch.results[0]];
  const primitives::Negative negative = primitives::negative_of(attributes);
  const Role role = slots[table.slot].role;
  if (index.view.rank() != 0 || slots[index.slot].dtype != DType::kI64 ||
      attributes.integer("axis") != 0 || negative == primitives::Negative::kSkipped ||
      !table.view.is_dense() || (role != Role::kInput && role != Role::kConstant) ||
      row.role != Role::kTemporary) {
    return std::nullopt;
  }
  return Pick{
      table, index, {table.view.sizes[0], negative}, static_cast<std::int64_t>(row.bytes())};
}

/// Each of `moved` is an input that points into the first row. Their indices are further inputs.
host::Body on_picked_rows(host::Body body, std::vector<std::pair<std::size_t, Pick>> moved) {
  return [body = std::move(body), moved = std::move(moved)](host::Buffers buffers) {
    thread_local ThreadScratch scratch;
    const std::size_t count = buffers.inputs.size() - moved.size();
    const std::span inputs(scratch.get<const void*>(static_cast<std::int64_t>(count)), count);
    std::ranges::copy(buffers.inputs.first(count), inputs.begin());
    std::size_t next = count;
    for (const auto& [input, pick] : moved) {
      const std::int64_t position = pick.rule.position(*buffers.input<std::int64_t>(next++));
      inputs[input] = buffers.input<std::byte>(input) + position * pick.row_bytes;
    }
    buffers.inputs = inputs;
    body(buffers);
  };
}

}  // namespace

void read_picked_rows_in_place(std::vector<Slot>& slots, std::vector<host::Step>& steps) {
  std::map<std::size_t, Pick> picks;  // By the slot that would have held the row.
  for (host::Step& step : steps) {
    std::vector<SlotView>& inputs = step.launch.inputs;
    const auto is_picked = [&](const SlotView& input) { return picks.contains(input.slot); };
    if (std::ranges::any_of(inputs, is_picked)) {
      std::vector<std::pair<std::size_t, Pick>> moved;
      for (std::size_t input = 0, count = inputs.size(); input < count; ++input) {
        if (!is_picked(inputs[input])) continue;
        const Pick& pick = moved.emplace_back(input, picks.at(inputs[input].slot)).second;
        inputs[input].slot = pick.table.slot;
        inputs[input].view.offset += pick.table.view.offset;
        inputs.push_back(pick.index);
      }
      step.body = on_picked_rows(std::move(step.body), std::move(moved));
    } else if (const std::optional<Pick> pick = pick_of(step, slots)) {
      step.body = [rule = pick->rule](const host::Buffers& buffers) {
        const std::int64_t index = *buffers.input<std::int64_t>(1);
        if (!rule.allows(index)) rule.refuse(index, {});
      };
      slots[step.launch.results[0]].shape = {0};
      picks.emplace(step.launch.results[0], *pick);
    }
  }
}

}  // namespace spool::cpu
