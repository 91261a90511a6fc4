// The one hook into a running call. The NaN trap, breakpoints and the debugger are all observers.
//
// A call that has one runs alone, and a launch at a time. It overwrites no tensor in place, and its
// results have the same bits as otherwise. If it fails, the globals are as they were before it.
#pragma once

#include <deque>

#include "vm/state.hpp"

namespace spool::vm {

/// A copy of the elements of `whole` that a view, which must lie inside it, reads.
Tensor made_dense(const Tensor& whole, const View& view);

/// One instruction of a call, and all that can be seen while the call waits there.
class Moment {
 public:
  Moment(State& state, const std::deque<Frame>& frames, std::size_t depth);

  const Module& module() const { return *state_.module; }
  const tape::Program& program() const { return module().program(); }
  Device& device() const { return *state_.device; }

  /// How many functions are running. Below, `out` is 0 for the innermost and 1 for its caller.
  std::size_t depth() const { return depth_; }
  const Frame& frame(std::size_t out = 0) const { return frames_[depth_ - 1 - out]; }
  const tape::Function& function(std::size_t out = 0) const {
    return program().functions[frame(out).function];
  }
  /// Unlike the frame's `at`, this stays when the instruction has run.
  std::size_t offset(std::size_t out = 0) const { return out == 0 ? offset_ : frame(out).at; }
  const tape::Instruction& instruction(std::size_t out = 0) const {
    return function(out).code[offset(out)];
  }
  /// Null unless the instruction is a launch.
  const Kernel* kernel() const;

  // These tensors are in host memory. They may share it with the call, and must not be written.
  /// None for a list, and for a register that has not been written or has been let go.
  std::optional<Tensor> read(tape::Place place, std::size_t out = 0) const;
  /// The instruction's tensors as they were before it, under their places' names, and with a view
  /// made dense. Lists are left out.
  NamedTensors inputs() const;
  /// Likewise, what it has written; none before it has run.
  NamedTensors results() const;

  // These are on the device, whole, and without a buffer if there is none.
  DeviceTensor held(tape::Place place, std::size_t out = 0) const;
  /// One of the instruction's tensors, as it was before it.
  const DeviceTensor& operand(std::size_t index) const { return operands_[index]; }

  bool has_run() const { return has_run_; }
  void mark_as_run() { has_run_ = true; }

 private:
  State& state_;
  const std::deque<Frame>& frames_;
  std::size_t depth_;
  std::size_t offset_;
  std::vector<DeviceTensor> operands_;
  bool has_run_ = false;
};

/// What any of these throws fails the call.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Whether a register keeps its tensor until its function returns, though nothing will read it.
  virtual bool keeps_values() const { return false; }

  virtual void before(const Moment&) {}
  /// Not after a `call` or a `return`, which leave the frame.
  virtual void after(const Moment&) {}
  /// The instruction, or an observer's `after`, has failed. The error is then thrown on.
  virtual void failed(const Moment&, const Error&) {}
};

}  // namespace spool::vm
