// Products on small weights in f32, and the choice among all the kernels for them.
#include "devices/cpu/simd/quantized.hpp"

#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/quantized.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/quantized-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec load_zeros(const BlockWeights& weights, std::int64_t at) {
  return weights.has_one_zero ? splat(*weights.zeros) : Whole::load(weights.zeros + at);
}

/// What the low bits of each word stand for.
template <Code kCode>
HWY_INLINE Vec first_number(WordVec words) {
  if constexpr (kCode != Code::kE2m1)
    return hn::ConvertTo(kFloats, masked(words, (1 << bits_of(kCode)) - 1));
  // From 1 up, they are the last two bits of an exponent and the first of a mantissa.
  const WordVec low = masked(words, 7);
  const Vec normal =
      hn::BitCast(kFloats, hn::Add(hn::ShiftLeft<22>(low), hn::BitCast(kWords, splat(0.5F))));
  const Vec magnitude = hn::IfThenElse(hn::Lt(normal, splat(1)),
                                       hn::Mul(hn::ConvertTo(kFloats, low), splat(0.5F)), normal);
  return hn::CopySign(magnitude, hn::BitCast(kFloats, hn::ShiftLeft<28>(words)));
}

template <Code kCode>
void unpack_blocks(const BlockWeights& from, std::int64_t first, std::int64_t last, float* to) {
  constexpr int kPerWord = 32 / bits_of(kCode);
  const BlockWeights weights = from;  // A copy, which no store can change.
  std::int64_t term = first - first % kPerWord;
  for (std::int64_t block = first / weights.block_size; term < last; ++block) {
    const std::int64_t end = std::min(last, (block + 1) * weights.block_size);
    for (std::int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const Vec scale = load_scales(weights, block * kPanel + lane);
      const Vec zero = load_zeros(weights, block * kPanel + lane);
      for (std::int64_t at = term; at < end; at += kPerWord) {
        const std::uint8_t* line = weights.numbers + at / kPerWord * kLine;
        fetch_ahead(line);
        WordVec words = load_words(line + lane * kWordBytes);
        const bool is_whole = at >= first && at + kPerWord <= last;
#pragma GCC unroll 16
        for (int i = 0; i < kPerWord; ++i, words = hn::ShiftRight<bits_of(kCode)>(words)) {
          if (!is_whole && (at + i < first || at + i >= last)) continue;
          Whole::store(hn::Mul(hn::Sub(first_number<kCode>(words), zero), scale),
                       to + (at + i - first) * kPanel + lane);
        }
      }
    }
    term = end;
  }
}

template <Code kCode>
void unpack_halves(const BlockWeights& from, std::int64_t first, std::int64_t last, float* to) {
  const std::uint8_t* halves = from.numbers + 2 * first * kPanel;
  for (std::int64_t i = 0; i < (last - first) * kPanel; i += kLanes) {
    fetch_ahead(halves + 2 * i);
    Whole::store(load_halves<kCode>(halves + 2 * i), to + i);
  }
}

void unpack(const BlockWeights& from, std::int64_t first, std::int64_t last, float* to) {
  using enum Code;
  static constexpr std::array kByCode{unpack_blocks<kU2>,  unpack_blocks<kU4>,
                                      unpack_blocks<kU8>,  unpack_blocks<kE2m1>,
                                      unpack_halves<kF16>, unpack_halves<kBF16>};
  kByCode[static_cast<std::size_t>(from.code)](from, first, last, to);
}

/// Floats of 16 bits, widened in registers.
template <Code kCode>
struct Halves {
  static constexpr std::int64_t kMostRows = kLanes == 16 ? 8 : (kLanes == 8 ? 6 : 2);
  static constexpr std::int64_t kFewRows = kLanes == 16 ? 32 : 4 * kMostRows;

  static std::int64_t row_bytes(const BlockWeights& weights) { return 4 * weights.depth(); }

  static const void* prepare(const BlockWeights& /*weights*/, const float* a, std::int64_t /*rows*/,
                             float* /*scratch*/) {
    return a;
  }

  template <std::int64_t kRows>
  static HWY_NOINLINE HWY_FLATTEN void tile(const BlockWeights& weights, const void* rows,
                                            float* results) {
    // A sum waits for the one before it, so a few take their terms in several chains.
    constexpr std::int64_t kSums = kRows * kVectors;
    constexpr std::int64_t kChains = kSums <= 2 ? 4 : (kSums <= 6 ? 2 : 1);
    const auto* a = static_cast<const float*>(rows);
    const std::uint8_t* const halves = weights.numbers;
    const std::int64_t depth = weights.depth();
    Vec sums[kChains][kSums];
#pragma GCC unroll 32
    for (std::int64_t i = 0; i < kChains * kSums; ++i)
      sums[i / kSums][i % kSums] = hn::Zero(kFloats);
    const auto add_term = [&](std::int64_t k, std::int64_t chain) HWY_ATTR {
      if (chain % 2 == 0) fetch_ahead(halves + 2 * k * kPanel);
#pragma GCC unroll 32
      for (std::int64_t i = 0; i < kSums; ++i) {
        const Vec weight = load_halves<kCode>(halves + 2 * (k * kPanel + i % kVectors * kLanes));
        sums[chain][i] = hn::MulAdd(splat(a[i / kVectors * depth + k]), weight, sums[chain][i]);
      }
    };
    std::int64_t k = 0;
    for (; k + kChains <= depth; k += kChains) {
#pragma GCC unroll 4
      for (std::int64_t chain = 0; chain < kChains; ++chain) add_term(k + chain, chain);
    }
    for (; k < depth; ++k) add_term(k, 0);
#pragma GCC unroll 32
    for (std::int64_t i = 0; i < kSums; ++i) {
#pragma GCC unroll 4
      for (std::int64_t chain = 1; chain < kChains; ++chain)
        sums[0][i] = hn::Add(sums[0][i], sums[chain][i]);
      Whole::store(sums[0][i], results + i * kLanes);
    }
  }
};

/// Unsigned numbers by one row of f32, which is followed by its sum over each block. A number is
/// masked out where it lies in its half of the word, and not shifted down. Each place has a sum of
/// its own, which is scaled back at the end of the block.
template <Code kCode>
struct Unrounded {
  static constexpr std::int64_t kMostRows = 1;
  static constexpr std::int64_t kFewRows = 2;

  static std::int64_t row_bytes(const BlockWeights& weights) {
    return 4 * (weights.depth() + weights.blocks);
  }

  static const void* prepare(const BlockWeights& weights, const float* a, std::int64_t rows,
                             float* scratch) {
    for (float* to = scratch; rows > 0; --rows) {
      to = std::copy_n(a, weights.depth(), to);
      for (std::int64_t block = 0; block < weights.blocks; ++block, a += weights.block_size)
        *to++ = std::reduce(a, a + weights.block_size);
    }
    return scratch;
  }

  template <std::int64_t kRows>
  static HWY_NOINLINE void tile(const BlockWeights& from, const void* row, float* results) {
    constexpr int kBits = bits_of(kCode);
    constexpr int kPlaces = 16 / kBits;
    constexpr std::int64_t kTogether = std::min<std::int64_t>(kVectors, 8 / kPlaces);
    const BlockWeights weights = from;
    const float* const block_sums = static_cast<const float*>(row) + weights.depth();
    for (std::int64_t lane = 0; lane < kPanel; lane += kTogether * kLanes) {
      Vec totals[kTogether];
      std::fill_n(totals, kTogether, hn::Zero(kFloats));
      const auto* x = static_cast<const float*>(row);
      const std::uint8_t* numbers = weights.numbers + lane * kWordBytes;
      for (std::int64_t block = 0; block < weights.blocks; ++block) {
        Vec sums[kTogether][kPlaces];
#pragma GCC unroll 8
        for (int i = 0; i < kTogether * kPlaces; ++i)
          sums[i / kPlaces][i % kPlaces] = hn::Zero(kFloats);
        for (const float* end = x + weights.block_size; x != end;
             numbers += kLine, x += 2 * kPlaces) {
          fetch_ahead(numbers);
#pragma GCC unroll 8
          for (std::int64_t v = 0; v < kTogether; ++v) {
            const WordVec low = load_words(numbers + v * kLanes * kWordBytes);
            const WordVec high = hn::ShiftRight<16>(low);
#pragma GCC unroll 16
            for (int i = 0; i < 2 * kPlaces; ++i) {
              const int place = i % kPlaces;
              const WordVec number =
                  masked(i < kPlaces ? low : high, ((1 << kBits) - 1) << place * kBits);
              sums[v][place] =
                  hn::MulAdd(hn::ConvertTo(kFloats, number), splat(x[i]), sums[v][place]);
            }
          }
        }
#pragma GCC unroll 8
        for (std::int64_t v = 0; v < kTogether; ++v) {
          const std::int64_t at = block * kPanel + lane + v * kLanes;
          Vec sum = sums[v][kPlaces - 1];
#pragma GCC unroll 8
          for (int place = kPlaces - 2; place >= 0; --place)
            sum = hn::MulAdd(sum, splat(1.0F / (1 << kBits)), sums[v][place]);
          sum = hn::NegMulAdd(load_zeros(weights, at), splat(block_sums[block]), sum);
          totals[v] = hn::MulAdd(sum, load_scales(weights, at), totals[v]);
        }
      }
      for (std::int64_t v = 0; v < kTogether; ++v)
        Whole::store(totals[v], results + lane + v * kLanes);
    }
  }
};

template <class Method>
constexpr DirectKernels kKernelsOf{Method::kFewRows, Method::prepare, multiply_directly<Method>};

template <bool kVnni>
const DirectKernels* find_direct(const BlockWeights& weights, bool may_round) {
  using enum Code;
  if (const DirectKernels* rounded = may_round ? rounded_kernels(weights, kVnni) : nullptr)
    return rounded;
  switch (weights.code) {
    case kU2: return &kKernelsOf<Unrounded<kU2>>;
    case kU4: return &kKernelsOf<Unrounded<kU4>>;
    case kU8: return &kKernelsOf<Unrounded<kU8>>;
    case kF16: return &kKernelsOf<Halves<kF16>>;
    case kBF16: return &kKernelsOf<Halves<kBF16>>;
    default: return nullptr;
  }
}

}  // namespace

const QuantizedKernels& quantized_table() {
#if HWY_TARGET == HWY_AVX3
  // Someone who holds Highway to this one target is asking for a processor that has no more.
  if (__builtin_cpu_supports("avx512vnni") != 0 && hwy::SupportedTargets() != HWY_AVX3) {
    static const QuantizedKernels kWithVnni{integer_kernels(true), find_direct<true>, unpack};
    return kWithVnni;
  }
#endif
  static const QuantizedKernels kTable{integer_kernels(false), find_direct<false>, unpack};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(quantized_table);
const QuantizedKernels& quantized_kernels() { return HWY_DYNAMIC_DISPATCH(quantized_table)(); }

}  // namespace spool::cpu::simd
#endif
