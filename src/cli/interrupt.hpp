#pragma once

#include <csignal>

namespace spool::cli {

/// While one lives, Ctrl-C and SIGTERM are noted, for the work to stop where it can. Another of
/// them, a few seconds later, ends the process at once.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  static bool any();

 private:
  struct sigaction on_int_ {};
  struct sigaction on_term_ {};
};

}  // namespace spool::cli
