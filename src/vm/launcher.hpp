#pragma once

#include <list>

#include "vm/spares.hpp"
#include "vm/state.hpp"

namespace spool::vm {

/// Executes runs of launches for one caller. It owns that caller's workspace and its plans, so a
/// run whose shapes it has seen lately costs no shape work and allocates only its outputs.
class Launcher {
 public:
  explicit Launcher(State& state) : state_(state), plans_(state.module->run_count()) {}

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
    std::unique_ptr<Plan> plan;
    std::vector<Slot> outputs;
    std::vector<std::optional<std::size_t>>
        overwritten;  ///< The input that each output takes over.
  };

  Planned& find_plan(const LaunchRun& run, Frame& frame);
  void reserve_workspace(std::size_t bytes);

  State& state_;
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
