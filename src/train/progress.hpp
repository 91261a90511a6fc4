#pragma once

#include <spool/train.hpp>

#include <chrono>

namespace spool::train {

/// Times one epoch and, if asked to, reports it on standard error: as a bar on a terminal, and as
/// one line when it ends.
class Progress {
 public:
  Progress(std::int64_t epoch, std::int64_t examples, const FitOptions& options);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Leaves the cursor on a clean line, also for an error's message.
  ~Progress();

  void add_batch(std::int64_t examples, double loss);
  Epoch finish();

 private:
  using Clock = std::chrono::steady_clock;

  Epoch so_far() const;
  void erase_bar();

  const FitOptions& options_;
  std::int64_t epoch_;
  std::int64_t examples_;
  bool draws_bar_;
  bool bar_shown_ = false;
  std::int64_t done_ = 0;
  double total_loss_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_{};
};

}  // namespace spool::train
