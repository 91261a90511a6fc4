#pragma once

#include "inspect/debugger/session.hpp"

namespace spool::debugger {

/// Obeys commands until one lets the call go on, or throws `Restart` or `Quit`.
void converse(Session& session, Scope scope);

/// One use of a command. The scanner is just after its name.
struct Request {
  Session& session;
  Scope& scope;  ///< The selected frame.
  Scanner in;

  void print(std::string_view text) const { session.console.print(text); }
  /// The rest of the line: a number of at least 1, which is 1 if it is left out.
  std::int64_t count();
};

namespace commands {

// In running.cpp.
void set_breakpoint(Request& request);
void catch_nan(Request& request);
void delete_breakpoints(Request& request);
void info_breakpoints(Request& request);
void run(Request& request);
void resume(Request& request);
void step(Request& request);
void next(Request& request);
void finish(Request& request);

// In looking.cpp.
void backtrace(Request& request);
void frame(Request& request);
void up(Request& request);
void down(Request& request);
void list(Request& request);
void info_registers(Request& request);
void info_values(Request& request);
void info_globals(Request& request);
void info_nodes(Request& request);
void print(Request& request);
void save(Request& request);

}  // namespace commands
}  // namespace spool::debugger
