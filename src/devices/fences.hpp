// The address sanitizer sees only whole allocations. These show it the tensors within one, and cost
// nothing in any other build.
#pragma once

#include <cstddef>

#ifdef SPOOL_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace spool {

#ifdef SPOOL_SANITIZE
inline constexpr bool kHasFences = true;
inline void fence_off(const void* at, std::size_t bytes) { ASAN_POISON_MEMORY_REGION(at, bytes); }
inline void open_up(const void* at, std::size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(at, bytes); }
#else
inline constexpr bool kHasFences = false;
inline void fence_off(const void* /*at*/, std::size_t /*bytes*/) {}
inline void open_up(const void* /*at*/, std::size_t /*bytes*/) {}
#endif

/// While one lives, the memory is fenced off, but for what is opened.
class Fenced {
 public:
  Fenced(const void* at, std::size_t bytes) : at_(at), bytes_(bytes) { fence_off(at, bytes); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { open_up(at_, bytes_); }

 private:
  const void* at_;
  std::size_t bytes_;
};

}  // namespace spool
