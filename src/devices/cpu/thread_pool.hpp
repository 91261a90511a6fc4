#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "devices/cpu/range.hpp"

namespace spool::cpu {

/// Runs tasks on the calling thread and some workers, which spin briefly between jobs and then
/// sleep.
///
/// Each thread starts on its own contiguous share of the tasks, so the same thread meets the same
/// data from one call to the next, and then helps the others. A job waits for its tasks and not for
/// the workers, so a worker that has no core stalls nothing. While one caller has the workers,
/// another runs its tasks alone. Tasks run in the caller's `FloatMode`. If one throws, or the
/// caller is cancelled, the rest may be left out, and the caller gets the exception. After a fork,
/// the child starts workers of its own.
class ThreadPool {
 public:
  /// The process's pool of this many threads, the caller among them.
  static std::shared_ptr<ThreadPool> shared(std::size_t threads);

  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::int64_t threads() const { return threads_; }

  /// Calls `task(i)` for each i below `count`.
  template <class Task>
  void run(std::int64_t count, const Task& task) {
    if (count == 1) return task(0);
    dispatch(count, &task,
             [](const void* held, std::int64_t i) { (*static_cast<const Task*>(held))(i); });
  }

  /// Into how many tasks to divide work of this cost, whose unit is about one float read or
  /// written. Work of under a few microseconds stays whole, and work of seconds is
  /// divided further than asked.
  std::int64_t tasks_for(double cost, std::int64_t most_per_thread = 8) const;

  /// Calls `body(range)` on pieces of [0, count), where each item has this cost.
  template <class Body>
  void split(std::int64_t count, std::int64_t cost, const Body& body) {
    const std::int64_t tasks =
        std::min(count, tasks_for(static_cast<double>(count) * static_cast<double>(cost)));
    run(tasks, [&](std::int64_t i) { body(Range{0, count}.part(i, tasks)); });
  }

 private:
  class Crew;
  using Call = void (*)(const void*, std::int64_t);

  void dispatch(std::int64_t count, const void* task, Call call);
  /// Forgets workers that belong to the parent of a fork.
  void drop_inherited_crew();

  std::int64_t threads_;
  std::unique_ptr<Crew> crew_;
  unsigned crew_generation_ = 0;
  /// The generation, in forks, of the process whose caller has the workers; or 0.
  std::atomic<unsigned> holder_{0};
};

}  // namespace spool::cpu
