// Where a run or an evaluation may stop.
#pragma once

#include <exception>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "vm/handles.hpp"

namespace spool::train {

/// While one lives, this thread's work is cancelled only inside `cancellably` and `attempt`; there
/// it also heeds any `Session::cancel` that came in between. It keeps what is to stop the work
/// until all ranks can.
class Halt {
 public:
  explicit Halt(const spool_session& session) : requests_(session.canceller) {}

  explicit operator bool() const { return cause_ != nullptr; }

  template <class Work>
  auto cancellably(const Work& work) const {
    const Gap gap(shield_);
    return work();
  }

  /// Keeps whatever `work` throws. Once something is kept, it does nothing.
  template <class Work>
  void attempt(const Work& work) {
    try {
      if (!cause_) cancellably(work);
    } catch (...) {
      keep();
    }
  }

  /// Keeps the exception that is being handled.
  void keep() { cause_ = std::current_exception(); }

  /// Throws what was kept. If nothing was, another rank has stopped `what`.
  [[noreturn]] void raise(std::string_view what) const {
    if (cause_) std::rethrow_exception(cause_);
    fail("another rank has stopped {}", what);
  }

 private:
  class Gap final : CancelScope {
   public:
    explicit Gap(const CancelShield& shield) : shield_(shield) {}

   private:
    bool is_cancelled() override {
      shield_.poll();
      return false;
    }

    const CancelShield& shield_;
  };

  Canceller::Scope requests_;
  CancelShield shield_;
  std::exception_ptr cause_;
};

}  // namespace spool::train
