#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "core/memory.hpp"

namespace spool::cpu {

/// Other forms of a session's constants, each made once for all its plans and callers.
class DerivedWeights {
 public:
  /// `form` tells the forms of one constant apart. `fill` writes `count` floats, the first time;
  /// if it throws, the next caller tries again.
  const float* get(const void* constant, std::int64_t form, std::int64_t count,
                   const std::function<void(float*)>& fill) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<std::byte>& kept = all_[{constant, form, count}];
    if (kept == nullptr) {
      const std::shared_ptr<std::byte> made =
          allocate(static_cast<std::size_t>(count) * sizeof(float));
      fill(reinterpret_cast<float*>(made.get()));
      kept = made;
    }
    return reinterpret_cast<const float*>(kept.get());
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<const void*, std::int64_t, std::int64_t>, std::shared_ptr<std::byte>> all_;
};

}  // namespace spool::cpu
