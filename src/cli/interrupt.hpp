// Ctrl-C simply ends a command: a file has no name until it is whole, so nothing is left to tidy.
// This is for the two that have more to do, `train` and `debug`.
#pragma once

#include <csignal>
#include <initializer_list>
#include <map>

namespace spool::cli {

/// While one lives, these signals are noted, for the work to stop where it can. Another of them,
/// a few seconds later, ends the process at once.
class Interrupts {
 public:
  Interrupts(std::initializer_list<int> signals);
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  static bool any();
  /// As `any`, and forgets it.
  static bool take();

 private:
  std::map<int, struct sigaction> before_;
};

}  // namespace spool::cli
