// The one kernel behind every matrix product, convolution and attention; and two for a lone row,
// which does not repay packing the other operand.
#include "devices/cpu/simd/products.hpp"

#include "core/memory.hpp"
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
/// Where a panel is one vector wide, a tile of one panel waits on its loads: one for each product.
/// So it takes several panels, and fewer rows.
constexpr std::int64_t kWidePanels = kLanes == 16 ? 4 : 1;
constexpr std::int64_t kWideRows = 6;
/// A lone row takes several panels at once, to keep eight sums in flight.
constexpr std::int64_t kLonePanels =
    std::max<std::int64_t>(1, std::min<std::int64_t>(4, 8 / kVectorsPerPanel));

/// Memory to bring into the cache meanwhile: `step` bytes for each panel and term of the sums.
struct Prefetch {
  std::uintptr_t address;
  std::uintptr_t step;
};

/// `tiles` tiles of `kRows` rows from `row` on, in `kPanels` whole panels from `column` on. A
/// tile's sums stay in registers from the first term to the store.
template <std::int64_t kRows, std::int64_t kPanels>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Block& block, std::int64_t row,
                                             std::int64_t tiles, std::int64_t column,
                                             Prefetch prefetch) {
  constexpr std::int64_t kVectors = kPanels * kVectorsPerPanel;
  const std::int64_t step = block.step;
  const std::int64_t panel_stride = block.panel_stride;
  const std::int64_t c_stride = block.c_stride;
  const float* const panels = block.panels + column / kPanel * panel_stride;
  const Finish finish = block.finish.at(column, column);
  float* const c = block.c + column;

  for (const std::int64_t end = row + tiles * kRows; row < end; row += kRows) {
    Vec sums[kRows][kVectors];
    const float* rows[kRows];
#pragma GCC unroll 16
    for (std::int64_t r = 0; r < kRows; ++r) {
      rows[r] = block.a + block.rows[static_cast<std::size_t>(row + r)];
      const std::int64_t offset = (row + r) * c_stride;
#pragma GCC unroll 16
      for (std::int64_t p = 0; p < kPanels;
           ++p) {  // Short sums would otherwise wait on their stores.
        __builtin_prefetch(c + offset + p * kPanel, 1);
        if (finish.residual != nullptr) __builtin_prefetch(finish.residual + offset + p * kPanel);
      }
#pragma GCC unroll 16
      for (std::int64_t v = 0; v < kVectors; ++v) {
        sums[r][v] = block.accumulate ? Whole::load(c + offset + v * kLanes) : hn::Zero(kFloats);
      }
    }

    const float* b = panels;
    for (std::int64_t at : block.segments) {
      for (const float* last = b + block.run * kPanel; b != last; b += kPanel, at += step) {
        if constexpr (kPanels == 1 || kRows > 1) {
          const auto* next = reinterpret_cast<const float*>(prefetch.address);  // NOLINT
#pragma GCC unroll 16
          for (std::int64_t p = 0; p < kPanels; ++p)
            __builtin_prefetch(next + p * panel_stride, 0, 2);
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

    // All the loads come before the first store, which they might otherwise have to wait for.
    const auto for_each_sum = [&](auto visit) HWY_ATTR {
#pragma GCC unroll 16
      for (std::int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
        for (std::int64_t v = 0; v < kVectors; ++v)
          visit(sums[r][v], v * kLanes, (row + r) * c_stride + v * kLanes);
      }
    };
    if (finish.bias != nullptr) {
      for_each_sum([&](Vec& sum, std::int64_t i, std::int64_t)
                       HWY_ATTR { sum = hn::Add(sum, Whole::load(finish.bias + i)); });
    }
    if (finish.residual != nullptr) {
      for_each_sum([&](Vec& sum, std::int64_t, std::int64_t at)
                       HWY_ATTR { sum = hn::Add(sum, Whole::load(finish.residual + at)); });
    }
    for_each_sum([&](Vec& sum, std::int64_t, std::int64_t at)
                     HWY_ATTR { Whole::store(clamp(sum, finish.low, finish.high), c + at); });
  }
}

template <std::int64_t kPanels, std::size_t... kIndex>
constexpr auto tiles_by_rows(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{multiply_tiles<kIndex + 1, kPanels>...};
}

/// The block's whole panels from `column` on, `kPanels` at a time. Gives the first column left.
template <std::int64_t kMostRows = kTileRows, std::int64_t kPanels = 1>
std::int64_t multiply_panels(const Block& block, std::int64_t column) {
  static constexpr auto kTiles = tiles_by_rows<kPanels>(std::make_index_sequence<kMostRows>());
  // Rows are dealt evenly, 16 as 6 + 5 + 5, and the tiles share the fetching of the next panel.
  const std::int64_t tiles = ceil_div(std::ssize(block.rows), kMostRows);
  const std::int64_t rows = std::ssize(block.rows) / tiles;
  const std::int64_t fuller = std::ssize(block.rows) % tiles;
  const auto step =
      static_cast<std::uintptr_t>(ceil_div<std::int64_t>(kPanel * sizeof(float), tiles));
  const auto fetched_by_fuller =
      step * static_cast<std::uintptr_t>(fuller * std::ssize(block.segments) * block.run);
  for (; column + kPanels * kPanel <= block.columns; column += kPanels * kPanel) {
    const auto next = reinterpret_cast<std::uintptr_t>(block.panels + (column / kPanel + kPanels) *
                                                                          block.panel_stride);
    if (fuller > 0) kTiles[static_cast<std::size_t>(rows)](block, 0, fuller, column, {next, step});
    kTiles[static_cast<std::size_t>(rows - 1)](block, fuller * (rows + 1), tiles - fuller, column,
                                               {next + fetched_by_fuller, step});
  }
  return column;
}

/// The last panel, if it is not whole. Its sums pass through memory where a whole one fits.
void multiply_ragged(const Block& block) {
  constexpr std::size_t kRows = 4 * kTileRows;
  const std::int64_t width = block.columns % kPanel;
  const std::int64_t column = block.columns - width;
  HWY_ALIGN float spill[kRows * kPanel];
  Block part = block;
  part.panels += column / kPanel * block.panel_stride;
  part.columns = part.c_stride = kPanel;
  part.c = spill;
  part.finish = {};
  const Finish finish = block.finish;

  for (std::size_t first = 0; first < block.rows.size(); first += kRows) {
    part.rows = block.rows.subspan(first, std::min(kRows, block.rows.size() - first));
    const auto offset_of = [&](std::int64_t row) {
      return (static_cast<std::int64_t>(first) + row) * block.c_stride + column;
    };
    for (std::int64_t row = 0; block.accumulate && row < std::ssize(part.rows); ++row) {
      std::fill(std::copy_n(block.c + offset_of(row), width, spill + row * kPanel),
                spill + (row + 1) * kPanel, 0.0F);
    }
    multiply_panels(part, 0);
    for_each_vector(width, [&](std::int64_t i, auto lanes) HWY_ATTR {
      for (std::int64_t row = 0; row < std::ssize(part.rows); ++row) {
        store_finished(Whole::load(spill + row * kPanel + i), finish, block.c, column + i,
                       offset_of(row) + i, lanes);
      }
    });
  }
}

void multiply(const Block& block) {
  if (block.rows.empty()) return;
  std::int64_t column = 0;
  for (; block.rows.size() == 1 && column + kLonePanels * kPanel <= block.columns;
       column += kLonePanels * kPanel) {
    multiply_tiles<1, kLonePanels>(block, 0, 1, column, {});
  }
  if constexpr (kWidePanels > 1) {
    column = multiply_panels<kWideRows, kWidePanels>(block, column);
    column = multiply_panels<kWideRows, kWidePanels / 2>(block, column);
  }
  multiply_panels(block, column);
  if (block.columns % kPanel != 0) multiply_ragged(block);
}

template <std::int64_t kRows>
HWY_INLINE void dot_some(float* y, const float* x, const float* matrix, std::int64_t stride,
                         std::int64_t columns) {
  Vec sums[kRows];
  std::fill_n(sums, kRows, hn::Zero(kFloats));
  for_each_vector(columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
    const Vec own = lanes.load(x + i);
    for (std::int64_t r = 0; r < kRows; ++r)
      sums[r] = hn::MulAdd(own, lanes.load(matrix + r * stride + i), sums[r]);
  });
  for (std::int64_t r = 0; r < kRows; ++r) y[r] = sum_of_lanes(sums[r]);
}

void dot_rows(float* y, const float* x, const float* matrix, std::int64_t stride, std::int64_t rows,
              std::int64_t columns) {
  std::int64_t row = 0;
  for (; row + 4 <= rows; row += 4) dot_some<4>(y + row, x, matrix + row * stride, stride, columns);
  for (; row < rows; ++row) dot_some<1>(y + row, x, matrix + row * stride, stride, columns);
}

template <std::int64_t kRows>
HWY_INLINE void blend_some(float* y, const float* x, const float* matrix, std::int64_t stride,
                           std::int64_t columns) {
  Vec weights[kRows];
  for (std::int64_t r = 0; r < kRows; ++r) weights[r] = splat(x[r]);
  for_each_vector(columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
    Vec sum = lanes.load(y + i);
    for (std::int64_t r = 0; r < kRows; ++r)
      sum = hn::MulAdd(weights[r], lanes.load(matrix + r * stride + i), sum);
    lanes.store(sum, y + i);
  });
}

void blend_rows(float* y, const float* x, const float* matrix, std::int64_t stride,
                std::int64_t rows, std::int64_t columns) {
  std::fill_n(y, columns, 0.0F);
  std::int64_t row = 0;
  for (; row + 4 <= rows; row += 4)
    blend_some<4>(y, x + row, matrix + row * stride, stride, columns);
  for (; row < rows; ++row) blend_some<1>(y, x + row, matrix + row * stride, stride, columns);
}

}  // namespace

const ProductKernels& product_table() {
  static constexpr ProductKernels kTable{kTileRows, kWidePanels * kPanel, multiply, dot_rows,
                                         blend_rows};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(product_table);
const ProductKernels& product_kernels() { return HWY_DYNAMIC_DISPATCH(product_table)(); }

}  // namespace spool::cpu::simd
#endif
