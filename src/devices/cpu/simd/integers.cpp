// Exact products of bytes.
#include "devices/cpu/simd/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/quantized-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// As many rows and panels as leave registers for a word of each panel, one of A, and a product.
constexpr std::int64_t kTileRows = kLanes >= 8 || HWY_ARCH_ARM_A64 ? 6 : 2;
constexpr std::int64_t kTilePanels = kLanes == 16 ? 4 : 1;
/// Flipped, this bit makes a signed byte and its zero point unsigned, and leaves their difference.
constexpr std::uint8_t kSignBit = 0x80;

// A method multiplies a word in `kParts` parts. Prepared, A has all its first parts and then all
// its second, each laid out as the bytes were.

/// Widens both sides to 16 bits: first bytes 0 and 2 of each word, then 1 and 3.
struct InPairs {
  static constexpr int kParts = 2;

  static ByteRows prepare(const ByteRows& a, std::uint8_t* scratch) {
    const std::uint8_t flip = a.is_signed ? kSignBit : 0;
    const int zero = a.zero ^ flip;
    const std::int64_t count = a.rows * a.depth / 2;
    const std::uint8_t* HWY_RESTRICT bytes = a.bytes;
    auto* HWY_RESTRICT centred = reinterpret_cast<std::int16_t*>(scratch);
    for (std::int64_t i = 0; i < count; ++i) {
      centred[i] = static_cast<std::int16_t>((bytes[2 * i] ^ flip) - zero);
      centred[count + i] = static_cast<std::int16_t>((bytes[2 * i + 1] ^ flip) - zero);
    }
    return {scratch, a.rows, a.depth, true, 0};
  }

  static HWY_INLINE WordVec part_of(WordVec words, int part) {
#if HWY_TARGET == HWY_SCALAR
    const auto byte = [&](int i) {
      return hn::ShiftRight<24>(hn::ShiftLeftSame(words, 24 - 8 * i));
    };
    return hn::Or(masked(byte(part), 0xffff), hn::ShiftLeft<16>(byte(part + 2)));
#else
    const auto shorts = hn::BitCast(Shorts(), words);
    return hn::BitCast(kWords, hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(shorts) : shorts));
#endif
  }

  static HWY_INLINE void add(WordVec& sum, WordVec a, WordVec b) { sum = add_pairs(sum, a, b); }
};

#if HWY_TARGET == HWY_AVX3
/// VNNI multiplies four unsigned bytes by four signed ones, and does not saturate. Written as
/// assembly, it needs no further target of Highway's.
struct InBytes {
  static constexpr int kParts = 1;

  static ByteRows prepare(const ByteRows& a, std::uint8_t* scratch) {
    if (!a.is_signed) return a;
    std::transform(a.bytes, a.bytes + a.rows * a.depth, scratch,
                   [](std::uint8_t byte) { return byte ^ kSignBit; });
    return {scratch, a.rows, a.depth, false, static_cast<std::uint8_t>(a.zero ^ kSignBit)};
  }

  static HWY_INLINE WordVec part_of(WordVec words, int /*part*/) { return words; }

  static HWY_INLINE void add(WordVec& sum, WordVec a, WordVec b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};
#else
using InBytes = InPairs;
#endif

/// Some rows by some whole panels.
struct IntegerTile {
  const std::uint8_t* a;
  std::int64_t part_stride;
  std::int64_t depth;
  const std::int8_t* panels;
  const std::int32_t* starts;  ///< Of the sums of each column.
  std::int32_t* c;
  std::int64_t c_stride;
  /// The panels to bring into the cache meanwhile, at so many bytes of each for a word.
  const std::int8_t* next;
  std::int64_t pace;
};

template <class Method, std::int64_t kRows, std::int64_t kPanels>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const IntegerTile& given) {
  constexpr std::int64_t kWide = kPanels * kVectors;
  const IntegerTile tile = given;  // A copy, which no store can change.
  const std::int64_t panel_stride = tile.depth * kPanel;
  WordVec sums[kRows][kWide];
#pragma GCC unroll 32
  for (std::int64_t i = 0; i < kRows * kWide; ++i)
    sums[i / kWide][i % kWide] = hn::LoadU(kWords, tile.starts + i % kWide * kLanes);

  const std::int8_t* b = tile.panels;
  const std::int8_t* next = tile.next;
  const std::uint8_t* a = tile.a;
  do {
#pragma GCC unroll 4
    for (std::int64_t p = 0; p < kPanels; ++p) fetch_ahead(next, p * panel_stride);
#pragma GCC unroll 2
    for (int part = 0; part < Method::kParts; ++part) {
      WordVec weights[kWide];
#pragma GCC unroll 16
      for (std::int64_t v = 0; v < kWide; ++v) {
        weights[v] = Method::part_of(
            load_words(b + v / kVectors * panel_stride + v % kVectors * kLanes * kWordBytes), part);
      }
#pragma GCC unroll 8
      for (std::int64_t r = 0; r < kRows; ++r) {
        const WordVec terms =
            hn::Set(kWords, word_at(a + part * tile.part_stride + r * tile.depth));
#pragma GCC unroll 16
        for (std::int64_t v = 0; v < kWide; ++v) Method::add(sums[r][v], terms, weights[v]);
      }
      asm("" : "+r"(b));  // So that the words are loaded again, and take no registers meanwhile.
    }
    b += kLine;
    next += tile.pace;
    a += kWordBytes;
  } while (a != tile.a + tile.depth);
#pragma GCC unroll 32
  for (std::int64_t i = 0; i < kRows * kWide; ++i) {
    hn::StoreU(sums[i / kWide][i % kWide], kWords,
               tile.c + i / kWide * tile.c_stride + i % kWide * kLanes);
  }
}

/// Minus the product of a row of zero points, which only `InBytes` leaves in A.
template <class Method, std::int64_t kPanels>
HWY_INLINE void find_starts(const ByteRows& a, const std::int8_t* panels, std::int32_t* starts) {
  if constexpr (Method::kParts == 1) {
    const WordVec zeros = hn::Set(kWords, static_cast<std::int32_t>(a.zero * 0x01010101U));
    WordVec sums[kPanels];
    std::fill_n(sums, kPanels, hn::Zero(kWords));
    for (std::int64_t at = 0; a.zero != 0 && at < a.depth * kPanel; at += kLine) {
#pragma GCC unroll 4
      for (std::int64_t p = 0; p < kPanels; ++p)
        Method::add(sums[p], zeros, load_words(panels + p * a.depth * kPanel + at));
    }
#pragma GCC unroll 4
    for (std::int64_t p = 0; p < kPanels; ++p)
      hn::StoreU(hn::Neg(sums[p]), kWords, starts + p * kPanel);
  }
}

/// The columns from `column` on: `kPanels` panels at a time, and what is left in fewer.
template <class Method, std::int64_t kPanels = kTilePanels>
void multiply_from(const IntegerProduct& product, std::int64_t column) {
  static constexpr auto kTiles =
      []<std::int64_t... kIndex>(std::integer_sequence<std::int64_t, kIndex...>) {
    return std::array{multiply_tile<Method, kIndex + 1, kPanels>...};
  }
  (std::make_integer_sequence<std::int64_t, kTileRows>());
  constexpr std::int64_t kColumns = kPanels * kPanel;
  const ByteRows& a = product.a;
  // The tiles share the fetching of the next panels.
  const std::int64_t pace = ceil_div(kLine, ceil_div(a.rows, kTileRows));

  for (; column + (kPanels == 1 ? 1 : kColumns) <= product.columns; column += kColumns) {
    const std::int8_t* panels = product.panels + column * a.depth;
    const std::int8_t* next = panels + kColumns * a.depth;
    const std::int64_t width = std::min(kColumns, product.columns - column);
    HWY_ALIGN std::int32_t starts[kColumns] = {};
    find_starts<Method, kPanels>(a, panels, starts);
    for_each_tile(a.rows, kTileRows, [&](std::int64_t first, std::int64_t count) HWY_ATTR {
      HWY_ALIGN std::int32_t spill[kTileRows * kPanel];
      std::int32_t* c = product.c + first * product.c_stride + column;
      const bool is_whole = width == kColumns;
      kTiles[static_cast<std::size_t>(count - 1)](
          {a.bytes + first * a.depth, a.rows * a.depth, a.depth, panels, starts,
           is_whole ? c : spill, is_whole ? product.c_stride : kPanel, next, pace});
      next += pace * (a.depth / kWordBytes);
      for (std::int64_t r = 0; !is_whole && r < count; ++r)
        std::copy_n(spill + r * kPanel, width, c + r * product.c_stride);
    });
  }
  if constexpr (kPanels > 1) multiply_from<Method, kPanels / 2>(product, column);
}

template <class Method>
void multiply(const IntegerProduct& product) {
  multiply_from<Method>(product, 0);
}

}  // namespace

const IntegerKernels& integer_kernels(bool vnni) {
  static constexpr IntegerKernels kInPairs{InPairs::prepare, multiply<InPairs>};
  static constexpr IntegerKernels kInBytes{InBytes::prepare, multiply<InBytes>};
  return vnni ? kInBytes : kInPairs;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
