// The loop that every kernel shares, with its ragged end. Included once for each target.
#if defined(SPOOL_LANES_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LANES_INL_HPP_
#undef SPOOL_LANES_INL_HPP_
#else
#define SPOOL_LANES_INL_HPP_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "devices/cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }

/// Starts to bring a line into the second cache. The address need not exist.
HWY_INLINE void fetch_far(const float* address) { __builtin_prefetch(address, 0, 2); }

HWY_INLINE const float* bytes_after(const float* address, std::int64_t bytes) {
  return reinterpret_cast<const float*>(reinterpret_cast<const char*>(address) + bytes);
}

/// All the lanes of a vector.
struct Whole {
  static HWY_INLINE Vec load(const float* from) { return hn::LoadU(kFloats, from); }
  static HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, kFloats, to); }
  static HWY_INLINE Vec or_else(Vec value, Vec /*rest*/) { return value; }
};

/// The first few. No memory beyond them is touched, and the other lanes load as zero.
struct Ragged {
  std::int64_t count;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  HWY_INLINE Vec load(const float* from) const { return hn::MaskedLoad(mask(), kFloats, from); }
  HWY_INLINE void store(Vec value, float* to) const {
    hn::BlendedStore(value, mask(), kFloats, to);
  }
#else
  HWY_INLINE Vec load(const float* from) const {
    HWY_ALIGN float lanes[kLanes] = {};
    std::copy_n(from, count, lanes);
    return hn::Load(kFloats, lanes);
  }
  HWY_INLINE void store(Vec value, float* to) const {
    HWY_ALIGN float lanes[kLanes];
    hn::Store(value, kFloats, lanes);
    std::copy_n(lanes, count, to);
  }
#endif
  /// `value` in these lanes, and `rest` in the others.
  HWY_INLINE Vec or_else(Vec value, Vec rest) const { return hn::IfThenElse(mask(), value, rest); }
  HWY_INLINE hn::Mask<Floats> mask() const {
    return hn::FirstN(kFloats, static_cast<std::size_t>(count));
  }
};

/// Calls `body(i, lanes)` for the vector that starts at each i, where `lanes` is `Whole` or
/// `Ragged`.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(std::int64_t count, Body body) {
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole());
  if (i < count) body(i, Ragged{count - i});
}

// The next two give NaN where `x` is NaN. On x86, that is what Max and Min do with their second
// operand; elsewhere they promise nothing.
#if HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::Max(low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::Min(high, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif

HWY_INLINE Vec clamp(Vec x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

/// NaN if either is.
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

HWY_INLINE float sum_of_lanes(Vec x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

/// Finishes and stores the vector that is at `column` of its row, and `offset` into the result.
template <class Lanes>
HWY_INLINE void store_finished(Vec x, const Finish& finish, float* result, std::int64_t column,
                               std::int64_t offset, Lanes lanes) {
  if (finish.bias != nullptr) x = hn::Add(x, lanes.load(finish.bias + column));
  if (finish.residual != nullptr) x = hn::Add(x, lanes.load(finish.residual + offset));
  lanes.store(clamp(x, finish.low, finish.high), result + offset);
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
