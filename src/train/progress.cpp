#include "train/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace spool::train {
namespace {

constexpr std::size_t kBarWidth = 30;
constexpr std::chrono::milliseconds kRedraw{100};

/// A closed standard error is no reason to stop training.
void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

Progress::Progress(std::int64_t epoch, std::int64_t examples, const FitOptions& options)
    : options_(options),
      epoch_(epoch),
      examples_(examples),
      draws_bar_(options.progress && ::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() { erase_bar(); }

void Progress::erase_bar() {
  if (bar_shown_) show("\r\x1b[K");
  bar_shown_ = false;
}

Epoch Progress::so_far() const {
  return {epoch_, total_loss_ / static_cast<double>(done_),
          std::chrono::duration<double>(Clock::now() - start_).count()};
}

void Progress::add_batch(std::int64_t examples, double loss) {
  done_ += examples;
  total_loss_ += loss * static_cast<double>(examples);
  if (!draws_bar_ || Clock::now() - drawn_ < kRedraw) return;
  drawn_ = Clock::now();
  bar_shown_ = true;
  const Epoch now = so_far();
  const double share = static_cast<double>(done_) / static_cast<double>(examples_);
  show(fmt::format("\repoch {}/{}  [{:<{}}] {:3.0f}%  loss {:.4f}  {:.0f} s left\x1b[K", epoch_,
                   options_.epochs, std::string(static_cast<std::size_t>(share * kBarWidth), '='),
                   kBarWidth, 100 * share, now.loss, now.seconds / share - now.seconds));
}

Epoch Progress::finish() {
  const Epoch epoch = so_far();
  erase_bar();
  if (options_.progress) {
    show(fmt::format("epoch {}/{}  loss {:.4f}  {:.1f} s\n", epoch_, options_.epochs, epoch.loss,
                     epoch.seconds));
  }
  return epoch;
}

}  // namespace spool::train
