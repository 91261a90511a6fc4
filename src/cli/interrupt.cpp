#include "cli/interrupt.hpp"

#include <atomic>
#include <ctime>

namespace spool::cli {
namespace {

std::atomic<std::time_t> first_at = 0;

void note(int number) {
  // A launcher may pass on a signal that this process has had already.
  constexpr std::time_t kEchoSeconds = 2;
  std::time_t first = 0;
  const std::time_t now = std::time(nullptr);
  if (first_at.compare_exchange_strong(first, now) || now - first <= kEchoSeconds) return;
  static_cast<void>(std::signal(number, SIG_DFL));
  static_cast<void>(std::raise(number));
}

}  // namespace

Interrupts::Interrupts() {
  first_at = 0;
  struct sigaction action {};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, &on_int_);
  ::sigaction(SIGTERM, &action, &on_term_);
}

Interrupts::~Interrupts() {
  ::sigaction(SIGINT, &on_int_, nullptr);
  ::sigaction(SIGTERM, &on_term_, nullptr);
}

bool Interrupts::any() { return first_at != 0; }

}  // namespace spool::cli
