#pragma once

#include <deque>

#include "core/cancel.hpp"
#include "vm/launcher.hpp"
#include "vm/observer.hpp"

namespace spool::vm {

/// Runs the functions of a verified tape, for one caller at a time. Its stack is explicit, so the
/// depth of a tape's calls is bounded by a limit and not by the host's stack.
class Interpreter {
 public:
  explicit Interpreter(State& state) : state_(state) {}

  /// Replaces the arguments in `values`, which must fit the function's signature, by its results.
  /// Keeps no reference to either. An interpreter whose call has failed must be destroyed at once.
  void call(std::size_t function, std::vector<DeviceTensor>& values);
  /// Likewise, a launch at a time.
  void call(std::size_t function, std::vector<DeviceTensor>& values,
            std::span<Observer* const> observers);

  std::size_t workspace_bytes() const { return launcher_.workspace_bytes(); }

 private:
  /// Runs the next instruction, or the whole run that it starts.
  void advance(std::vector<DeviceTensor>& values);
  bool is_about_to_assign();
  /// Only a loop or a call can go on for ever, so those can be cancelled even behind the shield.
  void poll() const { shield_ ? shield_->poll() : poll_cancel(); }
  void jump(std::size_t target);
  void release(std::span<const std::uint32_t> registers);

  void push(std::size_t function, std::vector<DeviceTensor>& arguments);
  void pop();
  Frame& top() { return frames_[depth_ - 1]; }
  const tape::Instruction& current();

  void read_tensors(const tape::Instruction& instruction, std::vector<DeviceTensor>& values);
  void write_tensors(const tape::Instruction& instruction, std::vector<DeviceTensor>& values);
  void move(const tape::Instruction& instruction, std::vector<DeviceTensor>& values);
  void run_list_instruction(const tape::Instruction& instruction);
  std::int64_t read_integer(const DeviceTensor& tensor, std::int64_t index);
  std::int64_t compute_integer(const tape::Instruction& instruction);
  void call_import(std::size_t import, std::vector<DeviceTensor>& values);

  State& state_;
  std::deque<Frame> frames_;  ///< Those from `depth_` on are kept for their capacity.
  std::size_t depth_ = 0;
  Budget budget_{state_, frames_};
  Launcher launcher_{state_, budget_};
  /// From a call's first assignment on, so that cancelling it does not leave an update half done.
  std::optional<CancelShield> shield_;
  Ints moving_;
  std::vector<List> moving_lists_;
};

}  // namespace spool::vm
