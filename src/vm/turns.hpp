#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "core/error.hpp"
#include "core/waiting.hpp"

namespace spool::vm {

/// A mutex that is held for a whole call. The thread that has it can only come again through one of
/// the call's imports or breakpoints, and is then refused, where it would wait for itself.
class Turns {
 public:
  void lock() {
    if (holder_ == std::this_thread::get_id())
      fail("an import or a breakpoint cannot use the session that called it, which has state");
    lock_or_cancel(mutex_);
    holder_ = std::this_thread::get_id();
  }

  void unlock() {
    holder_ = std::thread::id();
    mutex_.unlock();
  }

 private:
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

}  // namespace spool::vm
