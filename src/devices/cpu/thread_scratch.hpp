#pragma once

#include "core/memory.hpp"
#include "devices/fences.hpp"
#include "primitives/working_memory.hpp"

namespace spool::cpu {

/// Aligned memory that stays with a thread, and so with its cache. Declare one `thread_local` for
/// each use.
class ThreadScratch {
 public:
  /// Uninitialised, and valid until the next call. Refuses what is not `affordable`.
  template <class T = float>
  T* get(std::int64_t count) {
    if (static_cast<std::size_t>(count) > bytes_ / sizeof(T)) {
      const std::size_t bytes = affordable<T>(count) * sizeof(T);
      memory_ = allocate(bytes);
      bytes_ = bytes;
    }
    fence_off(memory_.get(), bytes_);
    open_up(memory_.get(), static_cast<std::size_t>(count) * sizeof(T));
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace spool::cpu
