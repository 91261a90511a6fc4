#include "devices/cpu/joins.hpp"

#include "devices/cpu/strided_copy.hpp"

namespace spool::cpu {
namespace {

bool is_whole(const SlotView& operand, const Run& run) {
  return operand.view.sizes == run.slots[operand.slot].shape && operand.view.is_dense();
}

bool has_elements(const RunLaunch& launch) {
  return std::ranges::all_of(launch.inputs, [](const SlotView& x) { return x.view.count() > 0; });
}

bool joins_channels(const RunLaunch& launch, const Run& run) {
  if (launch.kernel->primitive != &primitives::kConcat) return false;
  const Slot& result = run.slots[launch.results[0]];
  return result.role == Slot::Role::kTemporary && result.dtype == DType::kF32 &&
         has_elements(launch) &&
         launch.kernel->attributes.integer("axis") + 1 == std::ssize(result.shape);
}

bool can_write_apart(const RunLaunch& launch, const Run& run) {
  if (launch.kernel->primitive != &primitives::kConv) return joins_channels(launch, run);
  const Slot& result = run.slots[launch.results[0]];
  return launch.results.size() == 1 && result.shape.back() > 1 &&
         result.role == Slot::Role::kTemporary && has_elements(launch) &&
         run.slots[launch.inputs[0].slot].dtype == DType::kF32 &&
         launch.kernel->attributes.integer("groups") == 1;
}

bool starts_with(const RunLaunch& longer, const RunLaunch& shorter) {
  return shorter.inputs.size() < longer.inputs.size() &&
         std::equal(shorter.inputs.begin(), shorter.inputs.end(), longer.inputs.begin(),
                    [](const SlotView& a, const SlotView& b) {
                      return a.slot == b.slot && a.view == b.view;
                    });
}

}  // namespace

Joins::Joins(Run& run) {
  const auto is_join = [&](const RunLaunch& launch) { return joins_channels(launch, run); };
  if (std::ranges::none_of(run.launches, is_join)) return;
  // A tensor may move if its maker can write it anywhere, and all its readers take it as it is.
  std::vector<bool> may_move(run.slots.size());
  for (const RunLaunch& launch : run.launches) {
    may_move[launch.results[0]] = can_write_apart(launch, run);
    // A sum over the channels too would go in another order if they had gaps between them.
    const Shape& result = run.slots[launch.results[0]].shape;
    const bool folds_channels =
        launch.kernel->primitive == &primitives::kReduce && (result.empty() || result.back() == 1);
    for (const SlotView& input : launch.inputs) {
      if (folds_channels || !is_whole(input, run)) may_move[input.slot] = false;
    }
  }

  std::map<std::size_t, const RunLaunch*> last_join;  // By the slot that it starts with.
  for (auto join = run.launches.rbegin(); join != run.launches.rend(); ++join) {
    if (!is_join(*join)) continue;
    const std::size_t joined = join->results[0];
    SlotView place{joined, View::dense(run.slots[joined].shape)};
    const RunLaunch& later = *last_join.try_emplace(join->inputs[0].slot, &*join).first->second;
    if (may_move[joined] && starts_with(later, *join)) {
      place = homes_.at(later.results[0]);
      place.view.sizes = run.slots[joined].shape;
    }
    place = homes_.try_emplace(joined, place).first->second;
    for (const SlotView& input : join->inputs) {
      place.view.sizes = input.view.sizes;
      if (may_move[input.slot]) homes_.try_emplace(input.slot, place);
      place.view.offset += place.view.sizes.back();
    }
  }
  for (RunLaunch& launch : run.launches) {
    for (SlotView& input : launch.inputs) {
      const auto home = homes_.find(input.slot);
      if (home != homes_.end() && home->second.slot != input.slot) input = home->second;
    }
  }
}

bool Joins::writes(const RunLaunch& launch) const { return homes_.contains(launch.results[0]); }

void Joins::add_steps(const Engine& engine, std::vector<Slot>& slots,
                      std::vector<host::Step>& steps, RunLaunch launch) {
  const auto [home, whole] = homes_.at(launch.results[0]);
  if (launch.kernel->primitive == &primitives::kConv) {
    add_launch(engine, slots, steps, std::move(launch), whole.strides[whole.rank() - 2]);
  } else {
    std::vector<SlotView> missing;
    std::vector<StridedCopy> copies;
    View place = whole;
    place.offset = 0;
    for (const SlotView& input : launch.inputs) {
      place.sizes = input.view.sizes;
      const std::int64_t column = whole.offset + place.offset;
      const bool is_there = input.slot == home && input.view.offset == column;
      if (!is_there && present_.emplace(home, column).second) {
        missing.push_back(input);
        copies.emplace_back(engine, DType::kF32, place,
                            View{0, input.view.sizes, input.view.strides});
      }
      place.offset += place.sizes.back();
    }
    launch.inputs = std::move(missing);
    steps.push_back({{std::move(launch)}, gathering(engine.pool, std::move(copies))});
  }
  steps.back().launch.results[0] = home;
  steps.back().result_offset = whole.offset;
}

}  // namespace spool::cpu
