#include "gil.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <exception>
#include <utility>

#include "core/error.hpp"

namespace spool::python {
namespace {

/// A busy Python thread holds the GIL for milliseconds, so ask for it seldom.
constexpr std::int64_t kMillisecondsBetweenChecks = 100;

/// Shared by a thread's scopes, so that an exception is raised from the innermost call.
struct Interruptions {
  std::int64_t due = 0;  ///< Of the next check; 0 until the work first polls.
  bool is_in_handler = false;
  std::exception_ptr kept{};
};

thread_local Interruptions interruptions;

/// Only as fine as the kernel's tick, but read in a few nanoseconds.
std::int64_t coarse_milliseconds() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

/// Asking Python would take the GIL. This also holds in a child that another thread has forked.
bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

void run_signal_handlers(Heeds heeds) {
  const nb::gil_scoped_acquire acquired;
  if (heeds == Heeds::kAllSignals) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  } else if (PyOS_InterruptOccurred() != 0) {
    const nb::handle frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    const nb::object handler = nb::module_::import_("signal").attr("getsignal")(SIGINT);
    handler(SIGINT, frame ? nb::borrow(frame) : nb::none());
  }
}

}  // namespace

SignalScope::SignalScope(Heeds heeds) : heeds_(heeds) {
  Interruptions& state = interruptions;
  if (state.is_in_handler) {
    fail(
        "a signal's handler cannot use Spool while it interrupts a call; have it raise an "
        "exception, set a flag or call `cancel`");
  }
  state.due = 0;
}

bool SignalScope::is_in_handler() { return interruptions.is_in_handler; }

bool SignalScope::is_cancelled() {
  Interruptions& state = interruptions;
  if (state.kept) return true;
  if (state.is_in_handler) return false;
  const std::int64_t now = coarse_milliseconds();
  if (now < state.due) return false;
  const bool is_first = std::exchange(state.due, now + kMillisecondsBetweenChecks) == 0;
  if (is_first || !is_main_thread()) return false;
  state.is_in_handler = true;
  try {
    run_signal_handlers(heeds_);
  } catch (...) {
    state.kept = std::current_exception();
  }
  state.is_in_handler = false;
  return state.kept != nullptr;
}

std::function<void()> signal_checker() {
  return [due = std::int64_t{0}]() mutable {
    interruptions.due = 0;
    if (coarse_milliseconds() < due) return;
    if (is_main_thread()) run_signal_handlers(Heeds::kAllSignals);
    due = coarse_milliseconds() + kMillisecondsBetweenChecks;
  };
}

void keep_exception() {
  interruptions.kept = std::current_exception();
  throw Error("it raised an exception");
}

void throw_kept_exception() {
  if (std::exception_ptr& kept = interruptions.kept; kept)
    std::rethrow_exception(std::exchange(kept, nullptr));
}

}  // namespace spool::python
