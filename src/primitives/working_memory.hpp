#pragma once

#include "core/checked.hpp"
#include "core/limits.hpp"

namespace spool {

/// For an array that a kernel makes for itself, and that no plan counts: a view can stand for far
/// more elements than exist. Gives `count`, or refuses a large array that passes the process's
/// max_memory.
template <class T>
std::size_t affordable(std::int64_t count) {
  constexpr std::int64_t kSmall = std::int64_t{16} << 20;
  const std::int64_t bytes = checked_mul(count, sizeof(T));
  if (bytes > kSmall)
    check_limit(Limit::kMemory, static_cast<std::uint64_t>(bytes), "its working memory");
  return static_cast<std::size_t>(count);
}

}  // namespace spool
