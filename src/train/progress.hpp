#pragma once

#include <spool/train.hpp>

#include <chrono>

namespace spool::train {

/// Writes a line to standard error.
void say(const std::string& line);

/// "validation loss 0.3127  accuracy 88.9%".
std::string describe(const Evaluation& validation);

/// Times one epoch and, if it `is_shown`, reports it on standard error: as a bar on a terminal, and
/// as one line when it ends. Positions are those of a `Feed`.
class Progress {
 public:
  Progress(std::int64_t epoch, std::int64_t epochs, std::int64_t first,
           std::optional<std::int64_t> length, bool is_shown);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Leaves the cursor on a clean line, also for an error's message.
  ~Progress();

  void show(std::int64_t position, double loss);
  void show_validation(std::int64_t position, std::optional<std::int64_t> length);
  /// Gives the epoch its seconds.
  void finish(Epoch& epoch);

 private:
  using Clock = std::chrono::steady_clock;

  double seconds() const;
  bool is_due() const;
  void draw(const std::string& text);
  void erase();

  std::string title_;
  std::int64_t first_;
  std::optional<std::int64_t> length_;
  bool is_shown_;
  bool has_terminal_;
  bool is_drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_at_{};
};

}  // namespace spool::train
