// Work that lets other Python threads run, and that a signal can stop.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>

#include "core/cancel.hpp"

namespace spool::python {

namespace nb = nanobind;

/// The signals whose handlers may run in the midst of the work. The others wait for its end.
enum class Heeds : std::uint8_t { kAllSignals, kCtrlC };

/// On the main thread, takes the GIL ten times a second to run the handlers of signals. What one
/// raises is kept, and cancels the work. So whoever holds the GIL must never wait for a lock that
/// such work may hold while it polls.
class SignalScope final : CancelScope {
 public:
  /// Refuses to begin inside a handler: the work that it interrupted holds locks, and this thread's
  /// scratch memory.
  explicit SignalScope(Heeds heeds);

  /// Whether this thread is inside a handler that a scope has run.
  static bool is_in_handler();

 private:
  bool is_cancelled() override;

  Heeds heeds_;
};

/// For work that has safe places: there it runs every handler, and these may use Spool. A scope
/// then runs handlers only if the next such place is a tenth of a second in coming.
std::function<void()> signal_checker();

/// Keeps the exception that is being handled for `without_gil`, since the C API would turn it into
/// a message, and throws an `Error` in its place.
[[noreturn]] void keep_exception();
void throw_kept_exception();

/// Runs `work`, which must touch no Python object, while other Python threads run. An exception of
/// a signal's handler, an import or a breakpoint comes through as itself.
template <class Work>
auto without_gil(const Work& work, Heeds heeds = Heeds::kAllSignals) {
  const SignalScope signals(heeds);
  const auto attempt = [&] {
    try {
      const nb::gil_scoped_release released;
      return work();
    } catch (...) {
      throw_kept_exception();
      throw;
    }
  };
  if constexpr (std::is_void_v<decltype(work())>) {
    attempt();
    throw_kept_exception();
  } else {
    auto result = attempt();
    throw_kept_exception();
    return result;
  }
}

}  // namespace spool::python
