#include "vm/budget.hpp"

#include <unordered_set>

#include "core/checked.hpp"
#include "devices/work.hpp"

namespace spool::vm {

void Budget::begin_call(std::size_t function) {
  steps_ = taken_ = 0;
  if (!state_.module->assigns_globals(function)) return;
  for (std::size_t i = 0; i < state_.globals.size(); ++i) {
    const DeviceTensor& global = state_.globals[i];
    if (global.shape != state_.module->program().globals[i].shape)
      taken_ += byte_size(global.dtype, global.shape);
  }
}

std::uint64_t Budget::steps_of(const Run& run) const {
  constexpr double kMostOfALaunch = 0x1p63;
  std::uint64_t steps = run.launches.size();
  if (state_.limits.steps == UINT64_MAX) return steps;
  for (const RunLaunch& launch : run.launches) {
    const double more = operations_of(launch, run.slots) / kOperationsInAStep;
    steps = saturating_add(steps, static_cast<std::uint64_t>(std::min(more, kMostOfALaunch)));
  }
  return steps;
}

void Budget::refuse_steps() const {
  refuse_passing(Limit::kSteps, state_.limits.steps, "the call");
}

void Budget::take(std::size_t kept, std::size_t brief) {
  const std::size_t wanted = saturating_add(kept, brief);
  if (saturating_add(taken_, wanted) > state_.limits.memory) {
    taken_ = held();
    state_.limits.check_memory(saturating_add(taken_, wanted), "the call");
  }
  taken_ = saturating_add(taken_, kept);
}

std::size_t Budget::held() {
  const tape::Program& program = state_.module->program();
  std::size_t bytes = 0;
  std::unordered_set<const void*> counted;
  const auto count = [&](const DeviceTensor& tensor, std::size_t exempt = 0) {
    // The caller's inputs have no owner here.
    if (tensor.buffer.use_count() > 0 && counted.insert(tensor.buffer.get()).second)
      bytes += std::max(byte_size(tensor.dtype, tensor.shape), exempt) - exempt;
  };
  for (std::size_t i = 0; i < program.globals.size(); ++i)
    count(state_.globals[i], byte_size(program.globals[i].dtype(), program.globals[i].shape));
  for (const Frame& frame : frames_) {
    if (&frame != &frames_.front()) bytes += frame.bytes();  // One is a part of the tape.
    for (const DeviceTensor& tensor : frame.tensors) count(tensor);
    for (const List& list : frame.lists) {
      const std::span<const DeviceTensor> items = list.storage();
      if (!counted.insert(items.data()).second) continue;
      bytes += items.size_bytes();
      for (const DeviceTensor& tensor : items) count(tensor);
    }
  }
  spend_on(counted.size() * sizeof(DeviceTensor));
  return bytes;
}

}  // namespace spool::vm
