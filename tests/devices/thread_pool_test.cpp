#include "devices/cpu/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <latch>
#include <thread>
#include <vector>

namespace spool::cpu {
namespace {

/// The counters are plain, so that a sanitiser checks that a job orders its tasks' writes.
bool runs_each_once(ThreadPool& pool, std::int64_t count) {
  std::vector<int> runs(static_cast<std::size_t>(count));
  pool.run(count, [&](std::int64_t task) { ++runs[static_cast<std::size_t>(task)]; });
  return std::ranges::count(runs, 1) == count;
}

/// Returns only if every thread of the pool takes a task.
void meet(ThreadPool& pool) {
  std::latch all(pool.threads());
  pool.run(pool.threads(), [&](std::int64_t) { all.arrive_and_wait(); });
}

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const std::size_t threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (std::int64_t job = 0; job < 3000; ++job) {
      if (job % 100 == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));  // The workers fall asleep.
        meet(pool);
      }
      ASSERT_TRUE(runs_each_once(pool, job % 67)) << threads << " threads, job " << job;
    }
  }
}

TEST(ThreadPool, SplitsARangeWithoutGapsOrOverlaps) {
  ThreadPool pool(3);
  for (const std::int64_t count : {0, 1, 2, 13, 1000}) {
    for (const std::int64_t cost : {1, 100, 1000000}) {
      std::vector<int> runs(static_cast<std::size_t>(count));
      pool.split(count, cost, [&](Range range) {
        for (std::int64_t i = range.begin; i < range.end; ++i) ++runs[static_cast<std::size_t>(i)];
      });
      EXPECT_EQ(std::ranges::count(runs, 1), count) << "cost " << cost;
    }
  }
}

TEST(ThreadPool, ServesConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (std::int64_t job = 0; job < 1000; ++job) {
        pool.run(job % 4, [&](std::int64_t) { EXPECT_TRUE(runs_each_once(pool, job % 41)); });
      }
    });
  }
}

TEST(ThreadPool, PassesOnALackOfMemoryAndStaysUsable) {
  ThreadPool pool(2);
  const auto task = [](std::int64_t number) {
    if (number == 7) throw std::bad_alloc();
  };
  EXPECT_THROW(pool.run(8, task), std::bad_alloc);
  EXPECT_TRUE(runs_each_once(pool, 8));
}

TEST(ThreadPool, LeavesSignalsToTheHostsThreads) {
  ThreadPool pool(3);
  std::latch all(pool.threads());
  std::atomic<int> taking = 0;
  pool.run(pool.threads(), [&](std::int64_t) {
    sigset_t blocked;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    taking += 1 - ::sigismember(&blocked, SIGTERM);
    all.arrive_and_wait();
  });
  EXPECT_EQ(taking, 1);
}

TEST(ThreadPool, AForkedChildStartsWorkersOfItsOwn) {
  const std::shared_ptr<ThreadPool> pool = ThreadPool::shared(3);
  meet(*pool);
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    ::alarm(60);  // Ends a child that hangs.
    meet(*pool);
    ::_exit(runs_each_once(*ThreadPool::shared(3), 100) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_each_once(*pool, 100));
}

}  // namespace
}  // namespace spool::cpu
