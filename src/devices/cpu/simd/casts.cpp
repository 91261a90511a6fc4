// Conversions between element types.
#include "devices/cpu/simd/elements.hpp"

#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/casts.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using enum DType;

template <class From, class To>
HWY_INLINE To plain(From x) {
  return static_cast<To>(x);
}

template <class From, class To>
HWY_INLINE To is_true(From x) {
  return x != 0;
}

/// The processor converts what fits a signed integer. A tile with anything else takes the long way.
template <class From, class To, DType kTo = kDTypeOf<To>>
void truncate(void* result, const void* a, const void* /*b*/, const void* /*c*/,
              std::int64_t count) {
  using Whole = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
  const auto* from = static_cast<const From*>(a);
  auto* to = static_cast<To*>(result);
  int misfits = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    misfits |= std::abs(from[i]) < -static_cast<From>(std::numeric_limits<Whole>::min()) ? 0 : 1;
  }
  if (misfits == 0) {
    constexpr Whole kMask = info(kTo).bits < 8 ? (1 << info(kTo).bits % 8) - 1 : -1;
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<To>(static_cast<Whole>(from[i]) & kMask);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) store(kTo, to, i, Scalar::of(kTo, from[i]));
}

HWY_INLINE float from_bf16(std::uint16_t x) { return std::bit_cast<float>(std::uint32_t{x} << 16); }

HWY_INLINE std::uint16_t to_bf16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return static_cast<std::uint16_t>((std::isnan(x) ? bits | 0x400000 : rounded) >> 16);
}

/// What turns the exponent of an f16 into that of an f32.
constexpr std::int32_t kRebias = (127 - 15) << 23;

HWY_INLINE float from_f16(std::uint16_t x) {
  const std::int32_t magnitude = x & 0x7fff;
  const std::int32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kRebias : kRebias);
  const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (x & 0x8000) << 16);
}

HWY_INLINE std::uint16_t to_f16(float x) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t magnitude = bits & 0x7fffffff;
  const std::int32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside a half, the last place of an f32 is that of a subnormal f16.
  const std::int32_t subnormal = std::bit_cast<std::int32_t>(std::abs(x) + 0.5F) & 0x7ff;
  const std::int32_t number =
      magnitude < kRebias + (1 << 23) ? subnormal : std::min(normal, 0x7c00);
  return static_cast<std::uint16_t>((std::isnan(x) ? 0x7e00 : number) | (bits >> 16 & 0x8000));
}

template <DType kFrom>
void from_byte_float(void* result, const void* a, const void* /*b*/, const void* /*c*/,
                     std::int64_t count) {
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values{};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto byte = static_cast<std::uint8_t>(i);
      values[i] = static_cast<float>(load(kFrom, &byte, 0).real());
    }
    return values;
  }();
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<float*>(result)[i] = kValues[static_cast<const std::uint8_t*>(a)[i]];
  }
}

/// Of the low half of an f32, all that can matter to so short a type is whether it is zero.
template <DType kTo>
void to_byte_float(void* result, const void* a, const void* /*b*/, const void* /*c*/,
                   std::int64_t count) {
  static const std::vector<std::uint8_t> kBytes = [] {
    std::vector<std::uint8_t> bytes(1 << 16);
    for (std::int64_t i = 0; i < std::ssize(bytes); ++i) {
      store(kTo, bytes.data(), i, Scalar::of(kF32, from_bf16(static_cast<std::uint16_t>(i))));
    }
    return bytes;
  }();
  for (std::int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<const float*>(a)[i]);
    static_cast<std::uint8_t*>(result)[i] = kBytes[bits >> 16 | (bits << 16 != 0 ? 1 : 0)];
  }
}

template <int kBits>
HWY_INLINE std::uint8_t low_bits(std::uint8_t x) {
  return x & ((1 << kBits) - 1);
}

template <int kBits>
HWY_INLINE std::int8_t sign_extended(std::uint8_t x) {
  constexpr int kSign = 1 << (kBits - 1);
  return static_cast<std::int8_t>((low_bits<kBits>(x) ^ kSign) - kSign);
}

template <class From>
ElementKernels::Step from_float(DType to) {
  switch (to) {
    case kBool: return each<is_true<From, Bool>>;
    case kI8: return truncate<From, std::int8_t>;
    case kU8: return truncate<From, std::uint8_t>;
    case kI16: return truncate<From, std::int16_t>;
    case kU16: return truncate<From, std::uint16_t>;
    case kI32: return truncate<From, std::int32_t>;
    case kU32: return truncate<From, std::uint32_t>;
    case kI64: return truncate<From, std::int64_t>;
    case kU64: return truncate<From, std::uint64_t>;
    case kF32: return each<plain<From, float>>;
    case kF64: return each<plain<From, double>>;
    default: return nullptr;
  }
}

ElementKernels::Step from_f32(DType to) {
  switch (to) {
    case kF16: return each<to_f16>;
    case kBF16: return each<to_bf16>;
    case kF8E4M3FN: return to_byte_float<kF8E4M3FN>;
    case kF8E4M3FNUZ: return to_byte_float<kF8E4M3FNUZ>;
    case kF8E5M2: return to_byte_float<kF8E5M2>;
    case kF8E5M2FNUZ: return to_byte_float<kF8E5M2FNUZ>;
    case kF8E8M0: return to_byte_float<kF8E8M0>;
    case kF4E2M1: return to_byte_float<kF4E2M1>;
    case kI4: return truncate<float, std::uint8_t, kI4>;
    case kU4: return truncate<float, std::uint8_t, kU4>;
    case kI2: return truncate<float, std::uint8_t, kI2>;
    case kU2: return truncate<float, std::uint8_t, kU2>;
    default: return from_float<float>(to);
  }
}

template <class From, template <class, class> class Cast>
ElementKernels::Step from_integer(DType to) {
  if (to == kBool) return each<is_true<std::make_unsigned_t<From>, Bool>>;
  if (to == kF32) return Cast<From, float>::kStep;
  if (to == kF64) return Cast<From, double>::kStep;
  switch (is_integer(to) ? info(to).bits : 0) {
    case 8: return Cast<From, std::uint8_t>::kStep;
    case 16: return Cast<From, std::uint16_t>::kStep;
    case 32: return Cast<From, std::uint32_t>::kStep;
    case 64: return Cast<From, std::uint64_t>::kStep;
    default: return nullptr;
  }
}

/// Where only low bits are kept, signed and unsigned share a loop.
template <class From, class To>
struct OfNumber {
  using Read = std::conditional_t<std::is_integral_v<To> && sizeof(To) <= sizeof(From),
                                  std::make_unsigned_t<From>, From>;
  static constexpr ElementKernels::Step kStep = each<plain<Read, To>>;
};

template <class From, class To>
struct OfBool {
  static constexpr ElementKernels::Step kStep = each<is_true<From, To>>;
};

ElementKernels::Step find_cast(DType from, DType to) {
  if (from == kI8 && (to == kI4 || to == kU4)) return each<low_bits<4>>;
  if (from == kI8 && (to == kI2 || to == kU2)) return each<low_bits<2>>;
  if (working_dtype(from) != from && to != working_dtype(from)) return nullptr;
  switch (from) {
    case kBool: return from_integer<Bool, OfBool>(to);
    case kI8: return from_integer<std::int8_t, OfNumber>(to);
    case kU8: return from_integer<std::uint8_t, OfNumber>(to);
    case kI16: return from_integer<std::int16_t, OfNumber>(to);
    case kU16: return from_integer<std::uint16_t, OfNumber>(to);
    case kI32: return from_integer<std::int32_t, OfNumber>(to);
    case kU32: return from_integer<std::uint32_t, OfNumber>(to);
    case kI64: return from_integer<std::int64_t, OfNumber>(to);
    case kU64: return from_integer<std::uint64_t, OfNumber>(to);
    case kF32: return from_f32(to);
    case kF64: return from_float<double>(to);
    case kF16: return each<from_f16>;
    case kBF16: return each<from_bf16>;
    case kF8E4M3FN: return from_byte_float<kF8E4M3FN>;
    case kF8E4M3FNUZ: return from_byte_float<kF8E4M3FNUZ>;
    case kF8E5M2: return from_byte_float<kF8E5M2>;
    case kF8E5M2FNUZ: return from_byte_float<kF8E5M2FNUZ>;
    case kF8E8M0: return from_byte_float<kF8E8M0>;
    case kF4E2M1: return from_byte_float<kF4E2M1>;
    case kI4: return each<sign_extended<4>>;
    case kU4: return each<low_bits<4>>;
    case kI2: return each<sign_extended<2>>;
    case kU2: return each<low_bits<2>>;
  }
  return nullptr;
}

}  // namespace

const CastKernels& cast_table() {
  static constexpr CastKernels kTable{find_cast};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(cast_table);
const CastKernels& cast_kernels() { return HWY_DYNAMIC_DISPATCH(cast_table)(); }

}  // namespace spool::cpu::simd
#endif
