// What the debugger's observer and its commands share.
#pragma once

#include "inspect/debugger.hpp"
#include "inspect/debugger/condition.hpp"
#include "inspect/debugger/display.hpp"
#include "inspect/debugger/pace.hpp"

namespace spool::debugger {

struct Breakpoint {
  std::string description;     ///< Safe to print.
  std::set<vm::Site> sites{};  ///< None for `catch nan`.
  Condition condition{};       ///< May be empty.
  std::int64_t hits = 0;       ///< In this run, whether or not the condition held.

  bool catches_nan() const { return sites.empty(); }
};

/// There is always a call: it waits before its first instruction until it is started, and before
/// its last once it has ended. So its inputs can be printed early, and all its values late.
enum class Phase : std::uint8_t { kReady, kRunning, kFailed, kEnded };

// Commands throw these to leave the call, which puts the globals back as they were.
struct Restart {};
struct Quit {};

struct Session {
  Session(const Target& debugged, const tape::Program& program, Console& user)
      : target(debugged),
        console(user),
        outline(program, !debugged.results.empty()),
        display(outline, user.paint()) {}

  /// Reports a refusal or a failure.
  void complain(std::string_view text) {
    is_clean = false;
    console.complain(text);
  }

  const Target& target;
  Console& console;
  const Outline outline;
  const Display display;

  std::map<std::int64_t, Breakpoint> breakpoints;
  std::int64_t breakpoints_made = 0;
  Phase phase = Phase::kReady;
  std::optional<Pace> pace;  ///< A command sets it to let the call go on.
  std::string repeated;      ///< What an empty line does.
  bool is_clean = true;
};

}  // namespace spool::debugger
