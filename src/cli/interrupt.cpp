#include "cli/interrupt.hpp"

#include <atomic>
#include <ctime>

namespace spool::cli {
namespace {

std::atomic<std::time_t> interrupted_at = 0;

void note_interrupt(int number) {
  // A launcher may pass on a signal that this process has had already.
  constexpr std::time_t kEchoSeconds = 2;
  std::time_t first = 0;
  const std::time_t now = std::time(nullptr);
  if (interrupted_at.compare_exchange_strong(first, now) || now - first <= kEchoSeconds) return;
  static_cast<void>(std::signal(number, SIG_DFL));
  static_cast<void>(std::raise(number));
}

}  // namespace

Interrupts::Interrupts(std::initializer_list<int> signals) {
  interrupted_at = 0;
  struct sigaction action {};
  action.sa_handler = note_interrupt;
  action.sa_flags = SA_RESTART;
  for (const int number : signals) ::sigaction(number, &action, &before_[number]);
}

Interrupts::~Interrupts() {
  for (const auto& [number, action] : before_) ::sigaction(number, &action, nullptr);
}

bool Interrupts::any() { return interrupted_at != 0; }

bool Interrupts::take() { return interrupted_at.exchange(0) != 0; }

}  // namespace spool::cli
