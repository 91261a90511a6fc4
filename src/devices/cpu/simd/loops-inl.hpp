// Steps as plain loops, which the compiler vectorises. Included once for each target.
#if defined(SPOOL_LOOPS_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LOOPS_INL_HPP_
#undef SPOOL_LOOPS_INL_HPP_
#else
#define SPOOL_LOOPS_INL_HPP_
#endif

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

/// In memory, any byte but 0 is true.
using Bool = std::uint8_t;

template <auto kFunction, class Result, class... Operands>
HWY_INLINE void loop_over(std::int64_t count, Result* result, const Operands*... operands) {
  // The result is an operand or is apart from it, so no iteration depends on another.
#if HWY_COMPILER_GCC_ACTUAL
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) result[i] = kFunction(operands[i]...);
}

template <auto kFunction, class Result, class A>
HWY_INLINE void loop_as(Result (*)(A), void* result, const void* a, const void* /*b*/,
                        std::int64_t count) {
  loop_over<kFunction>(count, static_cast<Result*>(result), static_cast<const A*>(a));
}

template <auto kFunction, class Result, class A, class B>
HWY_INLINE void loop_as(Result (*)(A, B), void* result, const void* a, const void* b,
                        std::int64_t count) {
  loop_over<kFunction>(count, static_cast<Result*>(result), static_cast<const A*>(a),
                       static_cast<const B*>(b));
}

/// The step that applies a function of one or two elements.
template <auto kFunction>
void each(void* result, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  loop_as<kFunction>(kFunction, result, a, b, count);
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
