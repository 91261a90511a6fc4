#include "devices/cpu/thread_pool.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "devices/cpu/float_mode.hpp"

namespace spool::cpu {
namespace {

constexpr std::size_t kMaxThreads = 1024;
constexpr double kCheapestTask = 12e3;
/// Some tenths of a second. Work can be cancelled only between tasks.
constexpr double kDearestTask = 2e9;
constexpr double kMostTasks = 1 << 20;
constexpr std::chrono::microseconds kSpin{200};

/// 1, plus the forks between the first process and this one.
std::atomic<unsigned> generation{1};

/// Threads that start while one lives take none of the signals that are sent to the process.
class WithoutSignals {
 public:
  WithoutSignals() {
    sigset_t blocked;
    ::sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) ::sigdelset(&blocked, own);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  WithoutSignals(const WithoutSignals&) = delete;
  WithoutSignals& operator=(const WithoutSignals&) = delete;
  ~WithoutSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Spins until `ready()`, for at most `kSpin`. Returns whether it came true.
template <class Ready>
bool spin_until(Ready ready) {
  if (ready()) return true;
  for (const auto end = std::chrono::steady_clock::now() + kSpin;
       std::chrono::steady_clock::now() < end;) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      hwy::Pause();
    }
  }
  return false;
}

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(std::size_t threads) : shares_(threads) {
    workers_.reserve(threads);
    const WithoutSignals inherited;
    try {
      for (std::size_t self = 1; self < threads; ++self)
        workers_.emplace_back([this, self] { serve(self); });
    } catch (const std::exception&) {
      // The system has no more threads, or no memory for one. The others take their shares.
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(std::int64_t count, const void* task, Call call) {
    job_ = {task, call, FloatMode::current()};
    unfinished_.store(count, std::memory_order_relaxed);
    for (std::int64_t i = 0; i < std::ssize(shares_); ++i) {
      shares_[static_cast<std::size_t>(i)].assign(Range{0, count}.part(i, std::ssize(shares_)));
    }
    announce();
    work(0);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
      attempt(poll_cancel);
      std::this_thread::yield();
    }
    if (!has_failed_.load(std::memory_order_relaxed)) return;
    has_failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  /// The tasks that are left of one thread's share. The owner takes from the front and others from
  /// the back. Whoever takes one may read the job, which cannot end before that task does.
  class alignas(kAlignment) Share {
   public:
    void assign(Range tasks) { bounds_.store(pack(tasks), std::memory_order_release); }

    std::optional<std::int64_t> take(bool front) {
      for (std::uint64_t seen = bounds_.load(std::memory_order_relaxed);;) {
        Range left{static_cast<std::int64_t>(seen >> 32), static_cast<std::uint32_t>(seen)};
        if (left.size() == 0) return std::nullopt;
        const std::int64_t task = front ? left.begin++ : --left.end;
        if (bounds_.compare_exchange_weak(seen, pack(left), std::memory_order_acquire)) return task;
      }
    }

   private:
    static std::uint64_t pack(Range tasks) {
      return static_cast<std::uint64_t>(tasks.begin << 32 | tasks.end);
    }

    std::atomic<std::uint64_t> bounds_{0};
  };

  /// Has a worker's long task end soon after another has failed, or the caller is cancelled.
  class Following final : CancelScope {
   public:
    explicit Following(const Crew& crew) : crew_(crew) {}

   private:
    bool is_cancelled() override { return crew_.has_failed_.load(std::memory_order_relaxed); }

    const Crew& crew_;
  };

  /// Does nothing once a part of the job has failed, and keeps the first failure.
  template <class Part>
  void attempt(const Part& part) {
    try {
      if (!has_failed_.load(std::memory_order_relaxed)) part();
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  struct Job {
    const void* task;
    Call call;
    std::uint64_t float_mode;
  };

  void announce() {
    ++announcements_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void serve(std::size_t self) {
    const Following following(*this);
    for (std::uint64_t seen = 0; !stopping_;) {
      const auto is_news = [&] { return announcements_ != seen; };
      if (!spin_until(is_news)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, is_news);
        --sleepers_;
      }
      seen = announcements_;
      work(self);
    }
  }

  void work(std::size_t self) {
    for (std::size_t step = 0; step < shares_.size(); ++step) {
      std::int64_t done = 0;
      while (const std::optional<std::int64_t> task =
                 shares_[(self + step) % shares_.size()].take(step == 0)) {
        const FloatMode mode(job_.float_mode);
        attempt([&] {
          poll_cancel();
          job_.call(job_.task, *task);
        });
        ++done;
      }
      if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
    }
  }

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  alignas(kAlignment) Job job_{};
  std::atomic<std::uint64_t> announcements_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> has_failed_{false};
  std::exception_ptr failure_;  ///< Of the task that set `has_failed_`.
  alignas(kAlignment) std::atomic<std::int64_t> unfinished_{0};
};

std::shared_ptr<ThreadPool> ThreadPool::shared(std::size_t threads) {
  static std::mutex mutex;
  static std::map<std::size_t, std::weak_ptr<ThreadPool>> pools;
  [[maybe_unused]] static const int kRegistered =
      ::pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                       [] {
                         ++generation;
                         mutex.unlock();
                       });

  if (threads > kMaxThreads) fail("there may be at most {} threads, not {}", kMaxThreads, threads);
  const std::lock_guard lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (pool == nullptr) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

ThreadPool::ThreadPool(std::size_t threads) : threads_(static_cast<std::int64_t>(threads)) {}

ThreadPool::~ThreadPool() { drop_inherited_crew(); }

void ThreadPool::drop_inherited_crew() {
  // Its threads do not exist here, so it can be neither used nor destroyed.
  if (crew_generation_ != generation) static_cast<void>(crew_.release());
  crew_generation_ = generation;
}

std::int64_t ThreadPool::tasks_for(double cost, std::int64_t most_per_thread) const {
  const double most =
      std::clamp(cost / kDearestTask,
                 static_cast<double>(threads_ == 1 ? 1 : threads_ * most_per_thread), kMostTasks);
  const auto tasks = static_cast<std::int64_t>(std::clamp(cost / kCheapestTask, 1.0, most));
  return tasks < threads_ ? tasks : tasks - tasks % threads_;
}

void ThreadPool::dispatch(std::int64_t count, const void* task, Call call) {
  if (count == 0 || threads_ == 1 || holder_.exchange(generation) == generation) {
    for (std::int64_t i = 0; i < count; ++i) {
      poll_cancel();
      call(task, i);
    }
    return;
  }
  const std::unique_ptr<std::atomic<unsigned>, void (*)(std::atomic<unsigned>*)> held(
      &holder_, [](std::atomic<unsigned>* holder) { holder->store(0, std::memory_order_release); });
  drop_inherited_crew();
  if (crew_ == nullptr) crew_ = std::make_unique<Crew>(static_cast<std::size_t>(threads_));
  crew_->run(count, task, call);
}

}  // namespace spool::cpu
