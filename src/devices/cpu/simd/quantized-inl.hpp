// What the kernels of small weights share. In their panels, a column's word of four bytes fills one
// lane of a vector. Included once for each target.
#if defined(SPOOL_QUANTIZED_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_QUANTIZED_INL_HPP_
#undef SPOOL_QUANTIZED_INL_HPP_
#else
#define SPOOL_QUANTIZED_INL_HPP_
#endif

#include <cstring>
#include <utility>

#include "core/memory.hpp"
#include "devices/cpu/simd/lanes-inl.hpp"
#include "devices/cpu/simd/quantized.hpp"
#include "primitives/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

using primitives::kPanel;
using primitives::kWordBytes;
using Words = hn::RebindToSigned<Floats>;
using WordVec = hn::Vec<Words>;

inline constexpr Words kWords;
/// Across a panel.
inline constexpr std::int64_t kVectors = kPanel / kLanes;
/// One word of each column of a panel, in bytes.
inline constexpr std::int64_t kLine = kPanel * kWordBytes;
/// How far ahead of their use weights are asked for, in bytes.
inline constexpr std::int64_t kAhead = 4096;

/// In integers.cpp and rounded.cpp. `vnni` says whether to use those instructions.
const IntegerKernels& integer_kernels(bool vnni);
/// Null if it has none for these weights.
const DirectKernels* rounded_kernels(const BlockWeights& weights, bool vnni);

HWY_INLINE void fetch_ahead(const void* weights, std::int64_t bytes = kAhead) {
  __builtin_prefetch(static_cast<const char*>(weights) + bytes, 0, 2);
}

HWY_INLINE std::int32_t word_at(const void* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

HWY_INLINE WordVec masked(WordVec words, std::int32_t mask) {
  return hn::And(words, hn::Set(kWords, mask));
}

// `add_pairs` takes each word as two i16, and adds both products to the word's sum. It is exact, as
// AVX2's product of bytes is not: that saturates.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE WordVec load_words(const void* from) { return hn::Set(kWords, word_at(from)); }

HWY_INLINE WordVec add_pairs(WordVec sum, WordVec a, WordVec b) {
  const auto low = [](WordVec x) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(x)); };
  return hn::Add(hn::Add(sum, hn::Mul(low(a), low(b))),
                 hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b)));
}
#else
using Bytes = hn::Repartition<std::uint8_t, Words>;
using Shorts = hn::Repartition<std::int16_t, Words>;

HWY_INLINE WordVec load_words(const void* from) {
  return hn::BitCast(kWords, hn::LoadU(Bytes(), static_cast<const std::uint8_t*>(from)));
}

HWY_INLINE WordVec add_pairs(WordVec sum, WordVec a, WordVec b) {
  WordVec others = hn::Zero(kWords);
#if HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128
  sum = hn::ReorderWidenMulAccumulate(kWords, hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b),
                                      sum, others);
  asm("" : "+v"(sum.raw));  // Or GCC regroups the additions, and runs out of registers.
#else
  // Rearranging may add neighbouring lanes, as NEON's does, so the sum must stay out of it.
  const WordVec some = hn::ReorderWidenMulAccumulate(
      kWords, hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b), hn::Zero(kWords), others);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(some, others));
#endif
  return sum;
}
#endif

/// Floats of 16 bits, as f32.
template <Code kCode>
HWY_INLINE Vec load_halves(const std::uint8_t* from) {
  using Half = std::conditional_t<kCode == Code::kF16, hwy::float16_t, hwy::bfloat16_t>;
  const Vec x = hn::PromoteTo(
      kFloats, hn::LoadU(hn::Rebind<Half, Floats>(), reinterpret_cast<const Half*>(from)));
  if constexpr (kCode == Code::kF16 && kLanes < 8) {
    // Without the instruction, Highway takes the last exponent for an ordinary one.
    return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0x1p16F)), x, hn::Or(x, splat(kInfinity)));
  }
  return x;
}

/// The scales from element `at` on.
HWY_INLINE Vec load_scales(const BlockWeights& weights, std::int64_t at) {
  if (weights.scale_type == DType::kF16) return load_halves<Code::kF16>(weights.scales + 2 * at);
  if (weights.scale_type == DType::kF32)
    return Whole::load(reinterpret_cast<const float*>(weights.scales) + at);
  const WordVec exponents =
      hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::uint8_t, Words>(), weights.scales + at));
  const Vec power = hn::BitCast(kFloats, hn::ShiftLeft<23>(exponents));
  return hn::MulAdd(power, hn::Zero(kFloats), power);  // The last exponent means NaN.
}

/// Deals rows evenly to tiles of at most `most`, 16 as 6 + 5 + 5, and calls `visit(first, count)`.
template <class Visit>
HWY_INLINE void for_each_tile(std::int64_t rows, std::int64_t most, Visit visit) {
  if (rows <= most) return visit(std::int64_t{0}, rows);
  const std::int64_t tiles = ceil_div(rows, most);
  const std::int64_t even = rows / tiles;
  const std::int64_t fuller = rows % tiles;
  for (std::int64_t tile = 0, first = 0; tile < tiles; ++tile) {
    const std::int64_t count = even + (tile < fuller ? 1 : 0);
    visit(first, count);
    first += count;
  }
}

/// `DirectKernels::multiply`, for a method that has
///   - `kMostRows`, in a tile;
///   - `row_bytes(weights)`, of a prepared row;
///   - `tile<kRows>(weights, a, sums)`, which writes the 16 sums of each row with the first panel.
template <class Method>
void multiply_directly(const BlockProduct& product) {
  static constexpr auto kTiles =
      []<std::int64_t... kIndex>(std::integer_sequence<std::int64_t, kIndex...>) {
    return std::array{&Method::template tile<kIndex + 1>...};
  }
  (std::make_integer_sequence<std::int64_t, Method::kMostRows>());

  const std::int64_t row_bytes = Method::row_bytes(product.weights);
  const Finish finish = product.finish;
  for (std::int64_t column = 0; column < product.columns; column += kPanel) {
    const BlockWeights panel = product.weights.after(column);
    const std::int64_t width = std::min(kPanel, product.columns - column);
    for_each_tile(
        product.rows, Method::kMostRows, [&](std::int64_t first, std::int64_t count) HWY_ATTR {
          HWY_ALIGN float sums[Method::kMostRows * kPanel];
          kTiles[static_cast<std::size_t>(count - 1)](
              panel, static_cast<const std::uint8_t*>(product.a) + first * row_bytes, sums);
          for_each_vector(width, [&](std::int64_t i, auto lanes) HWY_ATTR {
            for (std::int64_t row = 0; row < count; ++row) {
              store_finished(Whole::load(sums + row * kPanel + i), finish, product.c, column + i,
                             (first + row) * product.c_stride + column + i, lanes);
            }
          });
        });
  }
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
