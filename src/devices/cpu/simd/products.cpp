// The one kernel behind every matrix product, convolution and attention.
#include "primitives/matmul.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::kPanel;

constexpr std::int64_t kVectorsPerPanel = kPanel / kLanes;
/// As many rows as leave registers for one row of a panel and one element of A.
constexpr std::int64_t kTileRows = kLanes == 16 ? 12 : (kLanes == 8 || HWY_ARCH_ARM_A64 ? 6 : 2);
/// A lone row takes several panels at once, to keep eight sums in flight.
constexpr std::int64_t kLonePanels =
    std::max<std::int64_t>(1, std::min<std::int64_t>(4, 8 / kVectorsPerPanel));

/// Memory to bring into the cache meanwhile: `step` bytes of it for each row of the panel.
struct Prefetch {
  std::uintptr_t address;
  std::uintptr_t step;
};

/// Stores the first `width` columns of a tile of one panel.
HWY_NOINLINE void finish_spilled(const float* spill, std::int64_t rows, std::int64_t width,
                                 const Finish& finish, float* c, std::int64_t c_stride) {
  for (std::int64_t r = 0; r < rows; ++r) {
    for_each_vector(width, [&](std::int64_t i, auto lanes) HWY_ATTR {
      store_finished(Whole::load(spill + r * kPanel + i), finish, c, i, r * c_stride + i, lanes);
    });
  }
}

/// The sums of one tile, which stay in registers from the first term to the store.
template <std::int64_t kRows, std::int64_t kPanels>
HWY_NOINLINE void multiply_tile(const Block& block, std::int64_t first_row, std::int64_t column,
                                Prefetch prefetch) {
  constexpr std::int64_t kVectors = kPanels * kVectorsPerPanel;
  const std::int64_t width = std::min(block.columns - column, kPanels * kPanel);
  const std::int64_t corner = first_row * block.c_stride + column;
  // The last panel's sums pass through memory, so that the loops below need no ragged ends.
  const bool is_whole = width == kPanels * kPanel;
  HWY_ALIGN float spill[kRows][kPanels * kPanel];

  Vec sums[kRows][kVectors];
  const float* rows[kRows];
  if (block.accumulate && !is_whole) {
    for (std::int64_t r = 0; r < kRows; ++r) {
      std::fill_n(spill[r], kPanels * kPanel, 0.0F);
      std::copy_n(block.c + corner + r * block.c_stride, width, spill[r]);
    }
  }
#pragma GCC unroll 16
  for (std::int64_t r = 0; r < kRows; ++r) {
    rows[r] = block.a + block.rows[static_cast<std::size_t>(first_row + r)];
    const float* start = is_whole ? block.c + corner + r * block.c_stride : spill[r];
#pragma GCC unroll 16
    for (std::int64_t v = 0; v < kVectors; ++v) {
      sums[r][v] = block.accumulate ? Whole::load(start + v * kLanes) : hn::Zero(kFloats);
    }
  }

  const std::int64_t step = block.step;
  const std::int64_t panel_stride = block.panel_stride;
  const float* b = block.panels + column / kPanel * panel_stride;
  for (std::int64_t at : block.segments) {
    for (const float* end = b + block.run * kPanel; b != end; b += kPanel, at += step) {
      if constexpr (kPanels == 1) {
        __builtin_prefetch(reinterpret_cast<const void*>(prefetch.address), 0, 2);  // NOLINT
        prefetch.address += prefetch.step;
      }
      Vec weights[kVectors];
#pragma GCC unroll 16
      for (std::int64_t v = 0; v < kVectors; ++v) {
        weights[v] =
            Whole::load(b + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kLanes);
      }
#pragma GCC unroll 16
      for (std::int64_t r = 0; r < kRows; ++r) {
        const Vec element = splat(rows[r][at]);
#pragma GCC unroll 16
        for (std::int64_t v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(element, weights[v], sums[r][v]);
      }
    }
  }

  const Finish finish = block.finish.at(column, corner);
  float* const c = block.c + corner;
  const std::int64_t c_stride = block.c_stride;
  if (is_whole) {
#pragma GCC unroll 16
    for (std::int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
      for (std::int64_t v = 0; v < kVectors; ++v) {
        store_finished(sums[r][v], finish, c, v * kLanes, r * c_stride + v * kLanes, Whole());
      }
    }
    return;
  }
#pragma GCC unroll 16
  for (std::int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
    for (std::int64_t v = 0; v < kVectors; ++v) Whole::store(sums[r][v], spill[r] + v * kLanes);
  }
  finish_spilled(spill[0], kRows, width, finish, c, c_stride);
}

using Tile = void (*)(const Block&, std::int64_t, std::int64_t, Prefetch);

template <std::size_t... kIndex>
constexpr std::array<Tile, sizeof...(kIndex)> tiles_by_rows(
    std::index_sequence<kIndex...> /*unused*/) {
  return {multiply_tile<kIndex + 1, 1>...};
}

void multiply(const Block& block) {
  static constexpr auto kTiles = tiles_by_rows(std::make_index_sequence<kTileRows>());
  const std::int64_t rows = std::ssize(block.rows);
  if (rows == 0) return;
  std::int64_t column = 0;
  for (; rows == 1 && column + kLonePanels * kPanel <= block.columns;
       column += kLonePanels * kPanel) {
    multiply_tile<1, kLonePanels>(block, 0, column, {});
  }

  // Rows are dealt evenly, 16 as 6 + 5 + 5, and the tiles share the fetching of the next panel.
  const std::int64_t tiles = (rows + kTileRows - 1) / kTileRows;
  const std::int64_t fewest = rows / tiles;
  const std::int64_t fuller = rows % tiles;
  const auto fetch_step =
      static_cast<std::uintptr_t>((kPanel * std::int64_t{sizeof(float)} + tiles - 1) / tiles);
  const std::uintptr_t fetch_share =
      fetch_step * block.segments.size() * static_cast<std::uintptr_t>(block.run);
  for (; column < block.columns; column += kPanel) {
    Prefetch prefetch{
        reinterpret_cast<std::uintptr_t>(block.panels + (column / kPanel + 1) * block.panel_stride),
        fetch_step};
    for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile, prefetch.address += fetch_share) {
      const std::int64_t count = fewest + (tile < fuller ? 1 : 0);
      kTiles[static_cast<std::size_t>(count - 1)](block, row, column, prefetch);
      row += count;
    }
  }
}

}  // namespace

ProductKernels product_table() { return {kTileRows, multiply}; }

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(product_table);
ProductKernels product_kernels() { return HWY_DYNAMIC_DISPATCH(product_table)(); }

}  // namespace spool::cpu::simd
#endif
