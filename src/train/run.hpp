#pragma once

#include <exception>

#include "train/feed.hpp"
#include "train/progress.hpp"
#include "train/run_state.hpp"

namespace spool::train {

/// One call of `Trainer::fit`. In an MPI job, all ranks make the same decisions in it.
class Run {
 public:
  /// Refuses settings, data and paths that would fail later, and changes nothing yet.
  Run(Trainer& trainer, Feed::Data data, const FitOptions& options);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  std::vector<Epoch> finish();
  /// Puts the run's place in the trainer's metadata.
  void record();

  /// `poll` is called between batches, and ends the evaluation on all ranks if it returns false.
  static std::optional<Evaluation> evaluate(Trainer& trainer, Feed& feed,
                                            const std::function<bool()>& poll);

 private:
  using Clock = std::chrono::steady_clock;

  void choose_state();
  void begin();
  void set_schedule();
  bool is_over() const;
  void train_epoch();
  /// Gives nothing once no rank has a batch left.
  std::optional<Mean> update();
  void end_epoch(Progress& progress);
  void keep_best(std::int64_t epoch);

  /// Runs what may throw to stop the run, and keeps the exception for `stop`.
  void stoppable(const std::function<void()>& work);
  [[noreturn]] void stop();
  [[noreturn]] void diverge(const std::string& why);
  void check_weights();
  void write_checkpoint();
  void write_reports() const;

  Trainer& trainer_;
  const FitOptions& options_;
  std::optional<Feed> training_;
  std::optional<Feed> validation_;
  Preparation preparation_;
  std::int64_t batches_per_update_;
  RunState state_;
  bool goes_on_ = false;
  std::int64_t steps_;
  std::optional<Batch> last_batch_;
  std::exception_ptr stop_;
  Clock::time_point saved_at_ = Clock::now();
  Clock::duration saving_takes_{};
};

}  // namespace spool::train
