// The one kernel behind every matrix product, convolution and attention; and two for a lone row,
// which does not repay packing the other operand.
#include "devices/cpu/simd/products.hpp"

#include "core/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::kPanel;

constexpr std::int64_t kVectorsPerPanel = kPanel / kLanes;
constexpr std::int64_t kLine = kPanel * sizeof(float);

/// The rows of a tile that is 1, 2, ... panels wide. A tile needs registers for its sums and a row
/// of B, and for a pointer to each of its rows; and the wider it is, the fewer loads to a product.
#if HWY_TARGET <= HWY_AVX3 && HWY_ARCH_X86
constexpr std::array<std::int64_t, 4> kRowsByPanels{8, 8, 8, 6};
#else
constexpr std::array<std::int64_t, 1> kRowsByPanels{kLanes == 8 || HWY_ARCH_ARM_A64 ? 6 : 2};
#endif
constexpr std::int64_t kMostPanels = std::ssize(kRowsByPanels);
/// A lone row takes several panels at once, to keep several sums in flight.
constexpr std::int64_t kLonePanels = std::clamp<std::int64_t>(8 / kVectorsPerPanel, 1, 4);

/// Keeps the compiler from deriving this from other values, which would take more registers.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// A loop that is surely unrolled.
template <std::int64_t kCount, class Visit>
HWY_INLINE void for_each_index(Visit visit) {
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kCount; ++i) visit(i);
}

/// Some neighbouring panels, and how their tiles share the fetching of those that come next.
struct Strip {
  std::int64_t column;
  std::int64_t tiles;
  const float* next;  ///< Null if there is nothing to fetch.
};

/// A tile that overhangs the last column passes through memory where it fits.
HWY_NOINLINE void load_overhanging(const float* c, std::int64_t stride, Strided<float> to,
                                   std::int64_t rows, std::int64_t columns) {
  std::fill_n(to.data, rows * to.row, 0.0F);
  for_each_vector(columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
    for (std::int64_t r = 0; r < rows; ++r)
      Whole::store(lanes.load(c + r * stride + i), to.data + r * to.row + i);
  });
}

HWY_NOINLINE void store_overhanging(float* c, std::int64_t stride, Strided<float> from,
                                    std::int64_t rows, std::int64_t columns, Finish finish) {
  for_each_vector(columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
    for (std::int64_t r = 0; r < rows; ++r)
      store_finished(Whole::load(from.data + r * from.row + i), finish, c, i, r * stride + i,
                     lanes);
  });
}

/// Where a tile reads. Its loop has a register for each of these, and none to spare.
template <std::int64_t kRows, std::int64_t kPanels>
struct Cursor {
  static constexpr std::int64_t kPairs = (kPanels + 1) / 2;

  HWY_INLINE Cursor(const Block& block, std::int64_t row, const float* b)
      : panel_stride(block.panel_stride) {
    for_each_index<kRows>([&](auto r) HWY_ATTR { rows[r] = block.a + block.rows.data()[row + r]; });
    for_each_index<kPairs>([&](auto p) HWY_ATTR { pairs[p] = b + 2 * p * panel_stride; });
  }

  HWY_INLINE const float* panel(std::int64_t p) const {
    return pairs[p / 2] + p % 2 * panel_stride;
  }
  HWY_INLINE void move_rows(std::int64_t by) {
    for_each_index<kRows>([&](auto r) HWY_ATTR { rows[r] = opaque(rows[r] + by); });
  }
  HWY_INLINE void move_panels(std::int64_t by) {
    for_each_index<kPairs>([&](auto p) HWY_ATTR { pairs[p] = opaque(pairs[p] + by); });
  }

  const float* rows[kRows];
  const float* pairs[kPairs];
  std::int64_t panel_stride;
};

/// The sums of `kRows` rows and `kPanels` panels, which stay in registers from the first term to
/// the store.
template <std::int64_t kRows, std::int64_t kPanels>
struct Sums {
  static constexpr std::int64_t kVectors = kPanels * kVectorsPerPanel;
  static constexpr std::int64_t kColumns = kPanels * kPanel;

  /// Calls `visit(sum, row, column)`.
  template <class Visit>
  HWY_INLINE void for_each(Visit visit) {
    for_each_index<kRows>([&](auto r) HWY_ATTR {
      for_each_index<kVectors>([&](auto v) HWY_ATTR { visit(sums[r][v], r, v * kLanes); });
    });
  }

  /// Adds one term, of which A's part is `at` in each row and B's is `within` its panels.
  HWY_INLINE void add_term(const Cursor<kRows, kPanels>& from, std::int64_t at,
                           std::int64_t within) {
    Vec weights[kVectors];
    for_each_index<kVectors>([&](auto v) HWY_ATTR {
      weights[v] =
          Whole::load(from.panel(v / kVectorsPerPanel) + within + v % kVectorsPerPanel * kLanes);
    });
    for_each_index<kRows>([&](auto r) HWY_ATTR {
      const Vec element = splat(from.rows[r][at]);
      for_each_index<kVectors>(
          [&](auto v) HWY_ATTR { sums[r][v] = hn::MulAdd(element, weights[v], sums[r][v]); });
    });
  }

  HWY_INLINE void add_strided_terms(Cursor<kRows, kPanels> from, const Block& block) {
    const std::int64_t a_step = block.step;
    const std::int64_t b_step = block.panel_step;
    for (std::int64_t at : block.segments) {
      for (std::int64_t left = block.run; left > 0; --left, at = opaque(at + a_step)) {
        add_term(from, at, 0);
        from.move_panels(b_step);
      }
    }
  }

  /// `kTogether` at a time, with a call of `fetch` for each such group. The rows point to the end
  /// of their run, so that the index which reads them also ends the loop.
  template <std::int64_t kTogether, class Fetch>
  HWY_INLINE void add_dense_terms(Cursor<kRows, kPanels> from, const Block& block, Fetch fetch) {
    const std::int64_t run = block.run;
    std::int64_t end = 0;
    for (const std::int64_t start : block.segments) {
      from.move_rows(start + run - std::exchange(end, start + run));
      std::int64_t at = -run;
      for (; at % kTogether != 0; at = opaque(at + 1)) {
        add_term(from, at, 0);
        from.move_panels(kPanel);
      }
      for (; at != 0; at = opaque(at + kTogether)) {
        fetch();
        for_each_index<kTogether>([&](auto k) HWY_ATTR { add_term(from, at + k, k * kPanel); });
        from.move_panels(kTogether * kPanel);
      }
    }
  }

  HWY_INLINE void load(const float* c, std::int64_t stride) {
    for_each([&](Vec& sum, std::int64_t r, std::int64_t i)
                 HWY_ATTR { sum = Whole::load(c + r * stride + i); });
  }

  /// All the loads come before the first store, which they might otherwise have to wait for.
  HWY_INLINE void finish(const Finish& how, std::int64_t stride) {
    if (how.bias != nullptr) {
      for_each([&](Vec& sum, std::int64_t, std::int64_t i)
                   HWY_ATTR { sum = hn::Add(sum, Whole::load(how.bias + i)); });
    }
    if (how.residual != nullptr) {
      for_each([&](Vec& sum, std::int64_t r, std::int64_t i)
                   HWY_ATTR { sum = hn::Add(sum, Whole::load(how.residual + r * stride + i)); });
    }
    if (how.low > -kInfinity)
      for_each([&](Vec& sum, auto...) HWY_ATTR { sum = at_least(sum, splat(how.low)); });
    if (how.high < kInfinity)
      for_each([&](Vec& sum, auto...) HWY_ATTR { sum = at_most(sum, splat(how.high)); });
  }

  HWY_INLINE void store(float* c, std::int64_t stride) {
    for_each([&](Vec& sum, std::int64_t r, std::int64_t i)
                 HWY_ATTR { Whole::store(sum, c + r * stride + i); });
  }

  Vec sums[kRows][kVectors];
};

/// The strip's tiles from `tile` up to `end`, the first of which starts at `row`.
template <std::int64_t kRows, std::int64_t kPanels>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Block& block, const Strip& strip,
                                             std::int64_t row, std::int64_t tile,
                                             std::int64_t end) {
  using Tile = Sums<kRows, kPanels>;
  const float* const b = block.panels + strip.column / kPanel * block.panel_stride;
  const std::int64_t columns = block.columns - strip.column;
  const bool overhangs = columns < Tile::kColumns;
  HWY_ALIGN float spill[kRows * Tile::kColumns];

  // A prefetch takes the turn of a load. So if there are enough tiles, each fetches a part of one
  // panel, and the rest nothing; or else each fetches a part of all, with every term.
  constexpr std::int64_t kTogether = 4;
  const bool are_many = strip.tiles >= 2 * kPanels;
  const std::int64_t parts =
      are_many ? std::min<std::int64_t>(strip.tiles / kPanels, 8) : strip.tiles;
  const std::int64_t pace =
      strip.next != nullptr ? ceil_div<int>(kLine, static_cast<int>(parts)) : 0;
  const std::int64_t part_bytes = pace * std::ssize(block.segments) * block.run;

  for (; tile < end; ++tile, row += kRows) {
    const std::int64_t corner = row * block.c_stride + strip.column;
    float* const c = block.c + corner;
    const Finish finish = block.finish.at(strip.column, corner);

    Tile sums;
    sums.for_each([&](Vec& sum, std::int64_t r, std::int64_t i) HWY_ATTR {
      sum = hn::Zero(kFloats);
      if (i % kPanel != 0) return;  // Short sums would wait on their stores without these.
      __builtin_prefetch(c + r * block.c_stride + i, 1);
      if (finish.residual != nullptr) __builtin_prefetch(finish.residual + r * block.c_stride + i);
    });
    if (block.accumulate) {
      if (overhangs)
        load_overhanging(c, block.c_stride, {spill, Tile::kColumns, 1}, kRows, columns);
      sums.load(overhangs ? spill : c, overhangs ? Tile::kColumns : block.c_stride);
    }

    const Cursor<kRows, kPanels> from(block, row, b);
    if (block.step != 1 || block.panel_step != kPanel) {
      sums.add_strided_terms(from, block);
    } else if (strip.next == nullptr || tile >= parts * kPanels) {
      sums.template add_dense_terms<kTogether>(from, block, []() HWY_ATTR {});
    } else if (are_many) {
      const float* next = bytes_after(strip.next + tile % kPanels * block.panel_stride,
                                      tile / kPanels * part_bytes);
      sums.template add_dense_terms<kTogether>(from, block, [&]() HWY_ATTR {
        fetch_far(next);
        fetch_far(next + kPanel);
        next = opaque(bytes_after(next, pace * kTogether));
      });
    } else {
      const float* next = bytes_after(strip.next, tile * part_bytes);
      sums.template add_dense_terms<1>(from, block, [&]() HWY_ATTR {
        for_each_index<kPanels>([&](auto p) HWY_ATTR { fetch_far(next + p * from.panel_stride); });
        next = opaque(bytes_after(next, pace));
      });
    }

    if (!overhangs) sums.finish(finish, block.c_stride);
    sums.store(overhangs ? spill : c, overhangs ? Tile::kColumns : block.c_stride);
    if (overhangs)
      store_overhanging(c, block.c_stride, {spill, Tile::kColumns, 1}, kRows, columns, finish);
  }
}

/// Rows are dealt evenly, 16 as 6 + 5 + 5.
template <std::int64_t kPanels>
void multiply_strip(const Block& block, std::int64_t column, const float* next) {
  constexpr std::int64_t kMostRows = kRowsByPanels[kPanels - 1];
  static constexpr auto kTiles = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{multiply_tiles<kIndex + 1, kPanels>...};
  }
  (std::make_index_sequence<kMostRows>());
  const Strip strip{column, ceil_div(std::ssize(block.rows), kMostRows), next};
  const std::int64_t rows = std::ssize(block.rows) / strip.tiles;
  const std::int64_t fuller = std::ssize(block.rows) % strip.tiles;
  if (fuller > 0) kTiles[static_cast<std::size_t>(rows)](block, strip, 0, 0, fuller);
  kTiles[static_cast<std::size_t>(rows - 1)](block, strip, fuller * (rows + 1), fuller,
                                             strip.tiles);
}

void multiply(const Block& block) {
  static constexpr auto kStrips = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{multiply_strip<kIndex + 1>...};
  }
  (std::make_index_sequence<kMostPanels>());
  if (block.rows.empty()) return;
  const std::int64_t panels = ceil_div(block.columns, kPanel);
  std::int64_t done = 0;
  for (; block.rows.size() == 1 && done + kLonePanels <= panels; done += kLonePanels)
    multiply_tiles<1, kLonePanels>(block, {done * kPanel, 1, nullptr}, 0, 0, 1);

  // Panels are dealt evenly too, 5 as 3 + 2.
  for (std::int64_t strips = ceil_div(panels - done, kMostPanels); strips > 0; --strips) {
    const std::int64_t width = kMostPanels == 1 ? 1 : ceil_div(panels - done, strips);
    const float* next = block.next_panels;
    if (next != nullptr && strips > 1) next = block.panels + (done + width) * block.panel_stride;
    kStrips[static_cast<std::size_t>(width - 1)](block, done * kPanel, next);
    done += width;
  }
}

void pack_rows(float* panels, const float* matrix, std::int64_t stride, std::int64_t rows,
               std::int64_t columns) {
  // Four rows together write whole stretches of each panel, wherever those fall in the cache.
  constexpr std::int64_t kTogether = 4;
  const auto place = [=](std::int64_t row, std::int64_t i) {
    return panels + (i / kPanel * rows + row) * kPanel + i % kPanel;
  };
  for (std::int64_t first = 0; first < rows; first += kTogether) {
    const std::int64_t end = std::min(rows, first + kTogether);
    for_each_vector(columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
      for (std::int64_t row = first; row < end; ++row) {
        fetch_far(matrix + (row + 2 * kTogether) * stride + i);
        Whole::store(lanes.load(matrix + row * stride + i), place(row, i));
      }
    });
    for (std::int64_t i = round_up(columns, kLanes); i % kPanel != 0; i += kLanes) {
      for (std::int64_t row = first; row < end; ++row)
        Whole::store(hn::Zero(kFloats), place(row, i));
    }
  }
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
  static constexpr ProductKernels kTable{
      kRowsByPanels.back(), kMostPanels * kPanel, multiply, pack_rows, dot_rows, blend_rows};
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
