#include "train/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

namespace spool::train {
namespace {

constexpr std::size_t kBarWidth = 20;
constexpr std::chrono::milliseconds kRedraw{100};

/// A closed standard error is no reason to stop training.
void put(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

std::string bar(std::int64_t position, std::optional<std::int64_t> length) {
  if (!length) return fmt::format("batch {}", position);
  const double share = static_cast<double>(position) / static_cast<double>(*length);
  return fmt::format("[{:<{}}] {:3.0f}%",
                     std::string(static_cast<std::size_t>(share * kBarWidth), '='), kBarWidth,
                     100 * share);
}

std::string figure(double loss) {
  const bool is_plain = loss == 0 || (std::abs(loss) >= 1e-3 && std::abs(loss) < 1e5);
  return is_plain ? fmt::format("{:.4f}", loss) : fmt::format("{:.3e}", loss);
}

}  // namespace

void say(const std::string& line) { put(line + "\n"); }

std::string describe(const Evaluation& validation) {
  const auto& [loss, accuracy] = validation;
  return fmt::format("validation loss {}{}", figure(loss),
                     accuracy ? fmt::format("  accuracy {:.1f}%", 100 * *accuracy) : "");
}

Progress::Progress(std::int64_t epoch, std::int64_t epochs, std::int64_t first,
                   std::optional<std::int64_t> length, bool is_shown)
    : title_(fmt::format("epoch {}/{}", epoch, epochs)),
      first_(first),
      length_(length),
      is_shown_(is_shown),
      has_terminal_(is_shown && ::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() { erase(); }

double Progress::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

bool Progress::is_due() const { return has_terminal_ && Clock::now() - drawn_at_ >= kRedraw; }

void Progress::draw(const std::string& text) {
  std::string line = title_ + "  " + text;
  // A line that wraps could not be drawn over.
  if (winsize size{}; ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1)
    line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1));
  put("\r" + line + "\x1b[K");
  drawn_at_ = Clock::now();
  is_drawn_ = true;
}

void Progress::erase() {
  if (is_drawn_) put("\r\x1b[K");
  is_drawn_ = false;
}

void Progress::show(std::int64_t position, double loss) {
  if (!is_due()) return;
  std::string text = fmt::format("{}  loss {}", bar(position, length_), figure(loss));
  if (length_) {
    text += fmt::format("  {:.0f} s left", seconds() * static_cast<double>(*length_ - position) /
                                               static_cast<double>(position - first_));
  }
  draw(text);
}

void Progress::show_validation(std::int64_t position, std::optional<std::int64_t> length) {
  if (is_due()) draw(bar(position, length) + "  validating");
}

void Progress::finish(Epoch& epoch) {
  epoch.seconds = seconds();
  erase();
  if (!is_shown_) return;
  std::string line = fmt::format("{}  loss {}", title_, figure(epoch.loss));
  if (epoch.validation) line += "  " + describe(*epoch.validation);
  say(fmt::format("{}  {:.1f} s", line, epoch.seconds));
}

}  // namespace spool::train
