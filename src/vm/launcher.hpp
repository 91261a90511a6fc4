#pragma once

#include <list>

#include "vm/budget.hpp"
#include "vm/spares.hpp"

namespace spool::vm {

/// Executes runs of launches for one caller. It owns that caller's workspace and its plans, so a
/// run whose shapes it has seen lately costs no shape work and allocates only its outputs.
class Launcher {
 public:
  Launcher(State& state, Budget& budget)
      : state_(state), budget_(budget), plans_(state.module->run_count()) {}

  void execute(const LaunchRun& run, Frame& frame);
  /// The frame's launch, as a run of its own.
  const LaunchStep& step_at(const Frame& frame);
  void end_call() { spares_.end_call(); }

  /// The tensors, concatenated as the instruction `join` says.
  DeviceTensor join(std::span<const DeviceTensor> parts, std::size_t axis, bool is_new_axis);

  std::size_t workspace_bytes() const { return workspace_bytes_; }

 private:
  struct Planned {
    Ints key;  ///< The inputs' sizes, which may be overwritten, and the integers read.
    std::uint64_t steps;
    std::unique_ptr<Plan> plan{};
    std::vector<Slot> outputs{};
    /// The input that each output takes over.
    std::vector<std::optional<std::size_t>> overwritten{};
    std::size_t new_bytes = 0;  ///< Of the other outputs.
  };

  /// Spends the run's steps, and so refuses one that is too long before it is planned.
  Planned& find_plan(const LaunchRun& run, Frame& frame);
  void reserve_workspace(std::size_t bytes);

  State& state_;
  Budget& budget_;
  std::vector<std::list<Planned>> plans_;  ///< For each run, the most recently used first.
  std::map<std::size_t, std::vector<LaunchStep>> steps_;  ///< Of the runs that have been observed.
  Buffer workspace_;
  std::size_t workspace_bytes_ = 0;
  /// Imports and loops that collect cut a function into runs, so that what would be temporaries are
  /// outputs. Those come from here, for as long as no run changes its shapes.
  Spares spares_;
  // Kept between calls for their capacity.
  Ints key_;
  std::vector<const void*> ports_;
  std::vector<Buffer> outputs_;
};

}  // namespace spool::vm
