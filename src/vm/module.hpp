#pragma once

#include "tape/file.hpp"
#include "tape/liveness.hpp"

namespace spool::vm {

/// A straight run of `launch` instructions, which a device gets as one piece.
struct LaunchRun {
  struct Input {
    tape::Place place;
    bool is_last_use;  ///< Nothing reads the value that it has now after the run.
  };

  struct Output {
    tape::Place place;
    std::size_t result;  ///< Which of the run's results, counted through all its launches.
  };

  const tape::Function* function;
  std::span<const tape::Instruction> launches;
  std::size_t id;  ///< Among all the runs of the tape.
  /// The registers and globals that it reads before it writes them.
  std::vector<Input> inputs{};
  std::vector<std::uint32_t> integer_registers{};
  /// What it writes that is needed afterwards, in order of `result`.
  std::vector<Output> outputs{};
};

/// One launch of a run, for a call that is observed. It keeps its results and overwrites no input.
struct LaunchStep {
  LaunchRun run;
  std::vector<std::uint32_t> released{};  ///< The registers that nothing reads after it.
};

/// The steps' runs are numbered from `first_id`.
std::vector<LaunchStep> split(const LaunchRun& run, std::size_t first_id);

/// A verified tape, with what the interpreter needs to know about it beforehand. Immutable.
class Module {
 public:
  /// Refuses bytes that are not a valid tape.
  explicit Module(SharedBytes bytes);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const tape::File& file() const { return file_; }
  const tape::Program& program() const { return file_.program(); }

  /// The index of an exported function. Refuses an unknown name, and lists those there are.
  std::size_t find_function(std::string_view name) const;

  /// Whether the function, or any that it calls, assigns a global.
  bool assigns_globals(std::size_t function) const { return assigns_globals_[function]; }

  /// The instructions of the function, and of all that it may call.
  std::vector<const tape::Instruction*> reachable_code(std::size_t function) const;
  /// Those that the function may call, itself or through others.
  std::set<std::size_t> imports_of(std::size_t function) const;
  /// Whether there are any, which is known beforehand.
  bool calls_imports(std::size_t function) const { return calls_imports_[function]; }

  bool has_lists(std::size_t function) const { return has_lists_[function]; }

  /// The registers that nothing will read, once control has arrived at this instruction.
  std::span<const std::uint32_t> released_at(std::size_t function, std::size_t instruction) const {
    return releases_[function][instruction];
  }

  /// The run that this `launch` is in. Control enters a run only at its start.
  const LaunchRun& run_at(std::size_t function, std::size_t instruction) const {
    return runs_[run_ids_[function][instruction]];
  }
  std::size_t run_count() const { return runs_.size(); }

 private:
  void find_runs(const tape::Function& function);
  void find_last_uses(std::size_t index);

  tape::File file_;
  std::vector<LaunchRun> runs_;
  std::vector<std::vector<std::size_t>> run_ids_;
  std::vector<bool> assigns_globals_;
  std::vector<bool> calls_imports_;
  std::vector<bool> has_lists_;
  std::vector<tape::Releases> releases_;
};

}  // namespace spool::vm
