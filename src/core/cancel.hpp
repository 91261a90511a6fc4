// Ending long work early. Whoever may want that keeps a `CancelScope`, and the work polls.
#pragma once

#include <atomic>
#include <cstdint>

namespace spool {

/// While one lives, this thread's `poll_cancel` asks it, and those around it.
class CancelScope {
 public:
  CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  virtual ~CancelScope();

  /// It is asked every few microseconds, so it must be quick.
  virtual bool is_cancelled() = 0;

 private:
  friend void poll_cancel();
  friend class CancelShield;

  static void poll_from(CancelScope* scope);

  CancelScope* outer_;
};

/// Throws `Cancelled` if a scope of this thread says so. For places where stopping loses nothing.
void poll_cancel();

/// While one lives, `poll_cancel` passes over the scopes that were there before it.
class CancelShield {
 public:
  CancelShield();
  CancelShield(const CancelShield&) = delete;
  CancelShield& operator=(const CancelShield&) = delete;
  ~CancelShield();

  /// Asks those scopes after all.
  void poll() const;

 private:
  CancelScope* hidden_;
};

/// Lets any thread, or a signal handler, cancel the work that is under way. Later work is spared.
class Canceller {
 public:
  class Scope final : CancelScope {
   public:
    explicit Scope(const Canceller& source) : requests_(source.requests_) {}

   private:
    bool is_cancelled() override { return requests_.load(std::memory_order_relaxed) != before_; }

    const std::atomic<std::uint32_t>& requests_;
    const std::uint32_t before_ = requests_;
  };

  void cancel() { ++requests_; }

 private:
  std::atomic<std::uint32_t> requests_ = 0;
};

}  // namespace spool
