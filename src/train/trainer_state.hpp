#pragma once

#include <spool/train.hpp>

#include <atomic>
#include <mutex>
#include <thread>

#include "core/error.hpp"
#include "core/text.hpp"
#include "tape/program.hpp"

namespace spool::train {

class Team;

const tape::Program& program_of(const Tape& tape);

/// The number that a global or a result of a training tape must be.
template <class T>
T number_of(const Tensor& tensor, std::string_view name) {
  if (tensor.dtype() != kDTypeOf<T> || tensor.count() != 1)
    fail("the tape's {} is {}, and must be one {}", quote(name), tensor, kDTypeOf<T>);
  return tensor.item<T>();
}

template <class T>
T number_of(const NamedTensors& results, std::string_view name) {
  return number_of<T>(results.get(name), name);
}

/// What one batch is to a step.
struct Turn {
  bool updates;
  /// False on a rank that has no batch of its own, and passes any.
  bool counts = true;
  /// It is never cancelled half done, nor among ranks.
  bool is_cancellable = true;
};

/// What a `Trainer` holds, and shares with the run that it is in.
class TrainerState {
 public:
  /// Refuses a tape that was not compiled for training.
  TrainerState(const Tape& tape, const SessionOptions& options);

  /// For whatever touches more than the session. Refuses while another thread is in `fit`.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock();

  int rank() const;
  int ranks() const;
  /// Replaces each number by its sum over all ranks.
  void sum(std::span<double> numbers) const;
  /// Takes the globals of rank 0, and the place of its run.
  void follow_first_rank();

  template <class T>
  T scalar(const char* global) const {
    return number_of<T>(session.get_global(global), global);
  }
  std::int64_t counter(const char* global) const { return scalar<std::int64_t>(global); }
  std::uint64_t seed() const;
  std::string learning_rate_text() const;
  bool has_global(std::string_view name) const;
  void set_metadata(const std::string& key, const std::string& value);

  NamedTensors with_target(NamedTensors inputs, const Tensor& given) const;
  float train_on(const Batch& batch, const Turn& turn);
  /// Calls a function for its loss. Not even `Session::cancel` stops it.
  float call_whole(const char* function, const NamedTensors& inputs);

  void save(const std::filesystem::path& path);
  /// Takes the state of a checkpoint. Refuses one of another program.
  void restore(const std::filesystem::path& path);

  Session session;
  const Port target;
  const std::string loss;
  const std::int64_t batches_per_update;
  const bool has_open_schedule;
  const bool traps_nan;

  std::map<std::string, std::string> metadata;
  std::shared_ptr<Team> team;
  NamedTensors best;  ///< The weights of the best epoch, until a run with patience has ended.
  /// While there is a run: its thread, and what puts its place in the metadata.
  std::atomic<std::thread::id> fitting;
  std::function<void()> record_run;

 private:
  std::recursive_mutex mutex_;
  std::string counts_;  ///< The last input of "step_together".
};

/// Refuses a name that promises another format than a tape's.
void check_checkpoint_path(const std::filesystem::path& path);

}  // namespace spool::train
