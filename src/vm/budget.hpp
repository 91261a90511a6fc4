#pragma once

#include <deque>

#include "vm/state.hpp"

namespace spool::vm {

/// Holds one call at a time to its session's limits on steps and memory.
///
/// Nothing tells it when memory is freed. It adds up what the call has taken, and looks at what the
/// frames still hold only when that sum would pass the limit, so a call far below pays nothing.
class Budget {
 public:
  Budget(const State& state, const std::deque<Frame>& frames) : state_(state), frames_(frames) {}

  void begin_call(std::size_t function);

  /// The steps of a run: one for each launch, and one more for each 2^20 operations in it.
  std::uint64_t steps_of(const Run& run) const;
  void spend(std::uint64_t steps) {
    if (steps > state_.limits.steps - steps_) refuse_steps();
    steps_ += steps;
  }

  /// The steps of an instruction that has copied so many bytes, besides its own.
  void spend_on(std::size_t bytes) { spend(bytes / kOperationsInAStep); }

  /// Before memory is allocated: `kept` bytes for as long as the frames hold them, and `brief` ones
  /// for one instruction.
  void take(std::size_t kept, std::size_t brief = 0);

 private:
  static constexpr std::size_t kOperationsInAStep = 1 << 20;

  [[noreturn]] void refuse_steps() const;
  /// In the registers and lists, and what the globals have grown by.
  std::size_t held();

  const State& state_;
  const std::deque<Frame>& frames_;
  std::uint64_t steps_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace spool::vm
