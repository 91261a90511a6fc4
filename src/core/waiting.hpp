// Locks that a whole call may hold, so that the wait for one must itself end at a cancel.
#pragma once

#include <chrono>
#include <mutex>

#include "core/cancel.hpp"

namespace spool {

/// Takes a timed mutex, or a lock of one, unless `poll_cancel` throws first.
template <class Lockable>
void lock_or_cancel(Lockable& lockable) {
  constexpr std::chrono::milliseconds kBetweenPolls{20};
  if (lockable.try_lock()) return;
  // ThreadSanitizer knows the waits only of this clock.
  while (!lockable.try_lock_until(std::chrono::system_clock::now() + kBetweenPolls)) poll_cancel();
}

/// A `std::unique_lock` or a `std::shared_lock` that has been taken so.
template <template <class> class Lock, class Mutex>
Lock<Mutex> await_lock(Mutex& mutex) {
  Lock<Mutex> lock(mutex, std::defer_lock);
  lock_or_cancel(lock);
  return lock;
}

}  // namespace spool
