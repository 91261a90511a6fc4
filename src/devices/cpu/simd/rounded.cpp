// Products of blocks of 32 small numbers in integers. Each block of A is rounded to 16 bits, with a
// scale of its own. Taking the weights apart then costs so little that one row waits only for
// memory, and the error is a 256th of what 8 bits would make.
#include "devices/cpu/simd/quantized.hpp"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/rounded.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/quantized-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR
const DirectKernels* rounded_kernels(const BlockWeights& /*weights*/, bool /*vnni*/) {
  return nullptr;
}
#else
namespace {

constexpr std::int64_t kBlock = 32;
/// As many rows as leave registers for a word of a panel and its parts.
constexpr std::int64_t kTileRows = kLanes == 16 ? 8 : (kLanes == 8 ? 4 : 2);

/// A block of one row of A. Its sum with a column's numbers is `unit` times that of the integers,
/// plus `offset` for the zero point.
struct RoundedBlock {
  /// Two i16 each: of a word's n terms, term i and term i + n / 2, as one mask finds their numbers.
  std::int32_t pairs[kBlock / 2];
  float unit;
  float offset;
};

/// Twice an e2m1 number is an integer, and that plus this is a byte.
constexpr float kE2m1Bias = 12;

constexpr auto kE2m1Bytes = [] {
  std::array<std::uint8_t, 16> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::uint8_t>(2 * primitives::kE2m1[i] + kE2m1Bias);
  return bytes;
}();

/// The shuffle of bytes that puts 8 terms of i16 in the order of `pairs`.
template <std::size_t kPerWord>
constexpr auto kPairing = [] {
  std::array<std::uint8_t, 16> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::size_t place = i / 2 % kPerWord;
    const std::size_t term = i / 2 - place + place / 2 + place % 2 * kPerWord / 2;
    bytes[i] = static_cast<std::uint8_t>(2 * term + i % 2);
  }
  return bytes;
}();

template <Code kCode>
HWY_INLINE void round_block(const float* x, float zero, RoundedBlock& to) {
  constexpr float kTop = std::numeric_limits<std::int16_t>::max();
  constexpr float kLeast = 0x1p-110F;  // Below it, the unit would be subnormal.
  // As integers, magnitudes keep their order, and NaN is the greatest.
  WordVec most = hn::Zero(kWords);
  for (std::int64_t i = 0; i < kBlock; i += kLanes)
    most = hn::Max(most, hn::BitCast(kWords, hn::Abs(Whole::load(x + i))));
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, most)));
  const Vec factor = splat(largest >= kLeast ? kTop / largest : 0);

  HWY_ALIGN std::int16_t terms[kBlock];
  const hn::Rebind<std::int16_t, Words> narrow;
  WordVec total = hn::Zero(kWords);
  for (std::int64_t i = 0; i < kBlock; i += kLanes) {
    const WordVec steps = hn::NearestInt(hn::Mul(Whole::load(x + i), factor));
    total = hn::Add(total, steps);
    hn::StoreU(hn::DemoteTo(narrow, steps), narrow, terms + i);
  }
  const hn::Full128<std::uint8_t> sixteen;
  const auto pairing = hn::LoadU(sixteen, kPairing<32 / bits_of(kCode)>.data());
  for (std::int64_t i = 0; i < 2 * kBlock; i += 16) {
    const auto some = hn::LoadU(sixteen, reinterpret_cast<const std::uint8_t*>(terms) + i);
    hn::StoreU(hn::TableLookupBytes(some, pairing), sixteen,
               reinterpret_cast<std::uint8_t*>(to.pairs) + i);
  }

  constexpr bool kIsDoubled = kCode == Code::kE2m1;
  to.unit = largest < kInfinity ? largest * ((kIsDoubled ? 0.5F : 1.0F) / kTop)
                                : std::numeric_limits<float>::quiet_NaN();
  to.offset = -(kIsDoubled ? 2 * zero + kE2m1Bias : zero) * to.unit *
              static_cast<float>(hn::GetLane(hn::SumOfLanes(kWords, total)));
}

/// A tile's rows lie together, block by block.
template <Code kCode>
const void* prepare(const BlockWeights& weights, const float* a, std::int64_t rows,
                    float* scratch) {
  auto* const rounded = reinterpret_cast<RoundedBlock*>(scratch);
  const std::int64_t blocks = weights.blocks;
  const float zero = *weights.zeros;
  for_each_tile(rows, kTileRows, [&](std::int64_t first, std::int64_t count) HWY_ATTR {
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t block = 0; block < blocks; ++block) {
        round_block<kCode>(a + ((first + row) * blocks + block) * kBlock, zero,
                           rounded[first * blocks + block * count + row]);
      }
    }
  });
  return rounded;
}

/// The numbers of each word that meet its pair number `part` of terms, as two i16.
template <Code kCode>
HWY_INLINE WordVec numbers_of(WordVec words, int part) {
  if constexpr (kCode == Code::kU4) return masked(hn::ShiftRightSame(words, 4 * part), 0x000f000f);
  if constexpr (kCode == Code::kE2m1) {
    const WordVec codes = masked(hn::ShiftRightSame(words, 4 * (part % 2)), 0x0f0f0f0f);
    words = hn::BitCast(kWords, hn::TableLookupBytes(hn::LoadDup128(Bytes(), kE2m1Bytes.data()),
                                                     hn::BitCast(Bytes(), codes)));
    part /= 2;
  }
  if (part == 0) return masked(words, 0x00ff00ff);
  return hn::BitCast(kWords, hn::ShiftRight<8>(hn::BitCast(hn::RebindToUnsigned<Shorts>(), words)));
}

template <Code kCode, bool kVnni>
struct Rounded {
  static constexpr std::int64_t kMostRows = kTileRows;

  static std::int64_t row_bytes(const BlockWeights& weights) {
    return weights.blocks * static_cast<std::int64_t>(sizeof(RoundedBlock));
  }

  static HWY_INLINE void add(WordVec& sum, WordVec numbers, const std::int32_t& pair) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kVnni) {
      asm("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(numbers.raw), "m"(pair));
      return;
    }
#endif
    sum = add_pairs(sum, numbers, hn::Set(kWords, pair));
  }

  template <std::int64_t kRows>
  static HWY_NOINLINE HWY_FLATTEN void tile(const BlockWeights& from, const void* rows,
                                            float* results) {
    constexpr int kParts = 16 / bits_of(kCode);
    // A sum waits for the one before it, so a lone vector takes its terms in two chains.
    constexpr int kChains = kRows * kVectors <= 2 && kVnni ? 2 : 1;
    const BlockWeights weights = from;  // A copy, which no store can change.
    const std::uint8_t* numbers = weights.numbers;
    const auto* a = static_cast<const RoundedBlock*>(rows);
    const auto scale_bytes = static_cast<std::int64_t>(byte_size(weights.scale_type));
    const auto for_each_sum = [](auto visit) HWY_ATTR {
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < kRows * kVectors; ++i) visit(i / kVectors, i % kVectors);
    };

    Vec totals[kRows][kVectors];
    for_each_sum([&](auto r, auto v) HWY_ATTR { totals[r][v] = hn::Zero(kFloats); });
    for (std::int64_t block = 0; block < weights.blocks; ++block, a += kRows) {
      fetch_ahead(weights.scales + block * kPanel * scale_bytes, kAhead / 4);
      WordVec sums[kChains][kRows][kVectors];
      for_each_sum([&](auto r, auto v) HWY_ATTR {
        sums[kChains - 1][r][v] = hn::Zero(kWords);
        sums[0][r][v] = hn::Zero(kWords);
      });
#pragma GCC unroll 1
      for (std::int64_t pair = 0; pair < kBlock / 2; pair += kParts, numbers += kLine) {
        fetch_ahead(numbers);
#pragma GCC unroll 4
        for (int part = 0; part < kParts; ++part) {
          for_each_sum([&](auto r, auto v) HWY_ATTR {
            const WordVec words = load_words(numbers + v * kLanes * kWordBytes);
            add(sums[part % kChains][r][v], numbers_of<kCode>(words, part),
                a[r].pairs[pair + part]);
          });
        }
      }
      Vec scales[kVectors];
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kVectors; ++v)
        scales[v] = load_scales(weights, block * kPanel + v * kLanes);
      for_each_sum([&](auto r, auto v) HWY_ATTR {
        const WordVec sum =
            kChains == 1 ? sums[0][r][v] : hn::Add(sums[0][r][v], sums[kChains - 1][r][v]);
        const Vec real =
            hn::MulAdd(hn::ConvertTo(kFloats, sum), splat(a[r].unit), splat(a[r].offset));
        totals[r][v] = hn::MulAdd(real, scales[v], totals[r][v]);
      });
    }
    for_each_sum([&](auto r, auto v)
                     HWY_ATTR { Whole::store(totals[r][v], results + r * kPanel + v * kLanes); });
  }
};

template <Code kCode>
const DirectKernels* kernels_for(bool vnni) {
  // On x86, a product of pairs is at least as fast as two of floats, so it serves any rows.
  constexpr std::int64_t kMostRows = HWY_ARCH_X86 ? std::numeric_limits<std::int64_t>::max() : 4;
  static constexpr DirectKernels kPlain{kMostRows, prepare<kCode>,
                                        multiply_directly<Rounded<kCode, false> >};
  static constexpr DirectKernels kFused{kMostRows, prepare<kCode>,
                                        multiply_directly<Rounded<kCode, HWY_TARGET == HWY_AVX3> >};
  return vnni ? &kFused : &kPlain;
}

}  // namespace

const DirectKernels* rounded_kernels(const BlockWeights& weights, bool vnni) {
  if (weights.block_size != kBlock || !weights.has_one_zero) return nullptr;
  switch (weights.code) {
    case Code::kU4: return kernels_for<Code::kU4>(vnni);
    case Code::kU8: return kernels_for<Code::kU8>(vnni);
    case Code::kE2m1: return kernels_for<Code::kE2m1>(vnni);
    default: return nullptr;
  }
}
#endif

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
