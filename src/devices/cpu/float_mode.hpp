// The processor's floating-point control word: its rounding, and what it does with subnormals.
#pragma once

#include <cstdint>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace spool::cpu {

/// Sets the calling thread's mode for as long as it lives.
class FloatMode {
 public:
  explicit FloatMode(std::uint64_t mode) : outer_(current()), changed_(mode != outer_) {
    if (changed_) set(mode);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (changed_) set(outer_);
  }

  /// The present mode, but with subnormal operands and results taken as zero.
  static std::uint64_t flushing() { return current() | kFlush; }

#if defined(__SSE__)
  static std::uint64_t current() { return _mm_getcsr() & ~0x3fU; }  // Without the exception flags.

 private:
  static constexpr std::uint64_t kFlush = 0x8040;
  static void set(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static std::uint64_t current() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }

 private:
  static constexpr std::uint64_t kFlush = 1 << 24;
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static std::uint64_t current() { return 0; }

 private:
  static constexpr std::uint64_t kFlush = 0;
  static void set(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t outer_;
  bool changed_;
};

}  // namespace spool::cpu
