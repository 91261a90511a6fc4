// Products on quantised weights. In their panels, a column's bytes fill one lane of a vector.
#include "devices/cpu/simd/quantized.hpp"

#include <cstring>

#include "core/memory.hpp"
#include "primitives/matmul.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/quantized.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::kPanel;
using Words = hn::RebindToSigned<Floats>;
using WordVec = hn::Vec<Words>;

constexpr Words kWords;
constexpr std::int64_t kVectors = kPanel / kLanes;
/// As many rows as leave registers for one row of a panel, one pair of A, and their product.
constexpr std::int64_t kTileRows = kLanes == 16 ? 8 : (kLanes == 8 || HWY_ARCH_ARM_A64 ? 6 : 2);
/// How far ahead of their use weights are asked for, in bytes.
constexpr std::int64_t kAhead = 2048;

// A pair of weights is widened to 16 bits, and meets a pair of A in a sum of 32. The instructions
// that multiply bytes directly would be no faster, and on AVX2 they saturate.
#if HWY_TARGET == HWY_SCALAR
using Pairs = std::array<std::int32_t, 2>;

template <class T>
HWY_INLINE Pairs load_pairs(const T* from) {
  return {from[0], from[1]};
}
HWY_INLINE Pairs splat_pair(const std::int16_t* from) { return load_pairs(from); }
HWY_INLINE WordVec dot_pairs(Pairs a, Pairs b) {
  return hn::Set(kWords, a[0] * b[0] + a[1] * b[1]);
}
#else
using Halves = hn::Repartition<std::int16_t, Words>;
using Pairs = hn::Vec<Halves>;

template <class T>
HWY_INLINE Pairs load_pairs(const T* from) {
  return hn::PromoteTo(Halves(), hn::LoadU(hn::Rebind<T, Halves>(), from));
}
HWY_INLINE Pairs splat_pair(const std::int16_t* from) {
  std::int32_t pair = 0;
  std::memcpy(&pair, from, sizeof(pair));
  return hn::BitCast(Halves(), hn::Set(kWords, pair));
}
HWY_INLINE WordVec dot_pairs(Pairs a, Pairs b) {
  WordVec others = hn::Zero(kWords);
  const WordVec some = hn::ReorderWidenMulAccumulate(kWords, a, b, hn::Zero(kWords), others);
  return hn::RearrangeToOddPlusEven(some, others);
}
#endif

/// `kRows` rows by one panel.
template <class Weight, std::int64_t kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const std::int16_t* a, const void* panel,
                                            std::int64_t depth, std::int32_t* c,
                                            std::int64_t c_stride) {
  WordVec sums[kRows][kVectors];
#pragma GCC unroll 32
  for (std::int64_t i = 0; i < kRows * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = hn::Zero(kWords);
  const auto* b = static_cast<const Weight*>(panel);
  for (const std::int16_t* end = a + depth; a != end; a += 2, b += 2 * kPanel) {
    __builtin_prefetch(b + kAhead);
    Pairs weights[kVectors];
#pragma GCC unroll 16
    for (std::int64_t v = 0; v < kVectors; ++v) weights[v] = load_pairs(b + 2 * v * kLanes);
#pragma GCC unroll 16
    for (std::int64_t r = 0; r < kRows; ++r) {
      const Pairs pair = splat_pair(a + r * depth);
#pragma GCC unroll 16
      for (std::int64_t v = 0; v < kVectors; ++v)
        sums[r][v] = hn::Add(sums[r][v], dot_pairs(pair, weights[v]));
    }
  }
#pragma GCC unroll 32
  for (std::int64_t i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(sums[i / kVectors][i % kVectors], kWords,
               c + i / kVectors * c_stride + i % kVectors * kLanes);
  }
}

template <class Weight, std::size_t... kIndex>
constexpr auto tiles_by_rows(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{multiply_tile<Weight, kIndex + 1>...};
}

void multiply_integers(const IntegerBlock& block) {
  constexpr auto kCounts = std::make_index_sequence<kTileRows>();
  static constexpr std::array kTiles{tiles_by_rows<std::uint8_t>(kCounts),
                                     tiles_by_rows<std::int8_t>(kCounts)};
  const std::int64_t tiles = ceil_div(block.rows, kTileRows);
  const std::int64_t even = block.rows / tiles;
  const std::int64_t fuller = block.rows % tiles;
  for (std::int64_t column = 0; column < block.columns; column += kPanel) {
    const std::uint8_t* panel = block.panels + column * block.depth;
    const std::int64_t width = block.columns - column;
    for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const std::int64_t rows = even + (tile < fuller ? 1 : 0);
      const auto multiply = kTiles[block.is_signed ? 1 : 0][static_cast<std::size_t>(rows - 1)];
      std::int32_t* c = block.c + row * block.c_stride + column;
      if (width >= kPanel) {
        multiply(block.a + row * block.depth, panel, block.depth, c, block.c_stride);
      } else {
        std::int32_t spill[kTileRows * kPanel];
        multiply(block.a + row * block.depth, panel, block.depth, spill, kPanel);
        for (std::int64_t r = 0; r < rows; ++r)
          std::copy_n(spill + r * kPanel, width, c + r * block.c_stride);
      }
      row += rows;
    }
  }
}

HWY_INLINE WordVec load_words(const std::uint8_t* from) {
#if HWY_TARGET == HWY_SCALAR
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kWords, word);
#else
  return hn::BitCast(kWords, hn::LoadU(hn::Repartition<std::uint8_t, Words>(), from));
#endif
}

HWY_INLINE Vec masked(WordVec words, std::int32_t mask) {
  return hn::ConvertTo(kFloats, hn::And(words, hn::Set(kWords, mask)));
}

HWY_INLINE Vec zero_points(const BlockPanel& panel, std::int64_t at) {
  return panel.has_one_zero ? splat(*panel.zeros) : Whole::load(panel.zeros + at);
}

template <int kBits>
void unpack(const BlockPanel& from, std::int64_t first, std::int64_t last, float* to) {
  constexpr int kPerWord = 32 / kBits;
  const BlockPanel panel = from;  // A copy, which no store can change.
  for (std::int64_t word = first, block = first / panel.words; word < last; ++block) {
    const std::int64_t end = std::min(last, (block + 1) * panel.words);
    for (std::int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const Vec scale = Whole::load(panel.scales + block * kPanel + lane);
      const Vec zero = zero_points(panel, block * kPanel + lane);
      for (std::int64_t at = word; at < end; ++at) {
        __builtin_prefetch(panel.numbers + at * kPanel * 4 + kAhead);
        WordVec numbers = load_words(panel.numbers + (at * kPanel + lane) * 4);
#pragma GCC unroll 16
        for (int i = 0; i < kPerWord; ++i, numbers = hn::ShiftRight<kBits>(numbers)) {
          Whole::store(hn::Mul(hn::Sub(masked(numbers, (1 << kBits) - 1), zero), scale),
                       to + ((at - first) * kPerWord + i) * kPanel + lane);
        }
      }
    }
    word = end;
  }
}

/// A number is masked out where it lies in its half of the word, and not shifted down. Each place
/// has a sum of its own, which is scaled back at the end of the block.
template <int kBits>
void multiply_row(const BlockPanel& panel, const float* a, const float* block_sums,
                  std::int64_t blocks, float* c) {
  constexpr int kPlaces = 16 / kBits;
  constexpr std::int64_t kTogether = std::min<std::int64_t>(kVectors, 8 / kPlaces);
  for (std::int64_t lane = 0; lane < kPanel; lane += kTogether * kLanes) {
    Vec totals[kTogether];
    std::fill_n(totals, kTogether, hn::Zero(kFloats));
    const float* x = a;
    const std::uint8_t* numbers = panel.numbers + 4 * lane;
    for (std::int64_t block = 0; block < blocks; ++block) {
      Vec sums[kTogether][kPlaces];
#pragma GCC unroll 8
      for (int i = 0; i < kTogether * kPlaces; ++i)
        sums[i / kPlaces][i % kPlaces] = hn::Zero(kFloats);
      for (std::int64_t word = 0; word < panel.words;
           ++word, numbers += 4 * kPanel, x += 2 * kPlaces) {
        __builtin_prefetch(numbers + kAhead);
#pragma GCC unroll 8
        for (std::int64_t v = 0; v < kTogether; ++v) {
          const WordVec low = load_words(numbers + 4 * v * kLanes);
          const WordVec high = hn::ShiftRight<16>(low);
#pragma GCC unroll 16
          for (int i = 0; i < 2 * kPlaces; ++i) {
            const int place = i % kPlaces;
            const Vec number =
                masked(i < kPlaces ? low : high, ((1 << kBits) - 1) << place * kBits);
            sums[v][place] = hn::MulAdd(number, splat(x[i]), sums[v][place]);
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
        sum = hn::NegMulAdd(zero_points(panel, at), splat(block_sums[block]), sum);
        totals[v] = hn::MulAdd(sum, Whole::load(panel.scales + at), totals[v]);
      }
    }
    for (std::int64_t v = 0; v < kTogether; ++v) Whole::store(totals[v], c + lane + v * kLanes);
  }
}

}  // namespace

const QuantizedKernels& quantized_table() {
  static constexpr QuantizedKernels kTable{
      multiply_integers,
      {{{unpack<2>, multiply_row<2>}, {unpack<4>, multiply_row<4>}, {unpack<8>, multiply_row<8>}}}};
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
