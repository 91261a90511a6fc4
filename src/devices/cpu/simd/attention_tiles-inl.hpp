// The products within attention. Their sums are short and their operands at hand, so unlike those
// of products.cpp they do nothing to a tile but store it, and spend their prefetches on the next
// head. Included once for each target.
#if defined(SPOOL_ATTENTION_TILES_INL_HPP_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_ATTENTION_TILES_INL_HPP_
#undef SPOOL_ATTENTION_TILES_INL_HPP_
#else
#define SPOOL_ATTENTION_TILES_INL_HPP_
#endif

#include "core/memory.hpp"
#include "devices/cpu/range.hpp"
#include "devices/cpu/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE::tiles {

inline constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;
inline constexpr std::int64_t kMostVectors = kHas32Registers ? 4 : 2;
inline constexpr std::int64_t kColumns = kMostVectors * kLanes;
inline constexpr std::int64_t kLineFloats = 16;

constexpr std::int64_t most_rows(std::int64_t vectors) { return vectors == kMostVectors ? 6 : 8; }
constexpr std::int64_t padded(std::int64_t columns) { return round_up(columns, kLanes); }

/// A right factor, in panels of `kColumns`, with zeros to fill the last vector of each row.
struct Panels {
  const float* data;
  std::int64_t row;
  std::int64_t panel;

  Panels from_row(std::int64_t first) const { return {data + first * row, row, panel}; }
  const float* at(std::int64_t column) const {
    return data + column / kColumns * panel + column % kColumns;
  }
};

/// Takes rows * padded(columns).
inline Panels pack(float* to, Strided<const float> from, std::int64_t rows, std::int64_t columns) {
  const std::int64_t width = padded(columns);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
      Whole::store(lanes.load(from.data + row * from.row + i), to + row * width + i);
    });
  }
  return {to, width, kColumns};
}

/// The reverse, where `factor(row)` scales each row. No result is -0.
template <class Factor>
void unpack(Strided<float> to, const float* from, std::int64_t rows, std::int64_t columns,
            Factor factor) {
  for (std::int64_t row = 0; row < rows; ++row, from += padded(columns)) {
    const Vec scale = splat(factor(row));
    for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
      lanes.store(hn::MulAdd(Whole::load(from + i), scale, hn::Zero(kFloats)),
                  to.data + row * to.row + i);
    });
  }
}

HWY_INLINE void transpose(Vec (&square)[kLanes]) {
#pragma GCC unroll 4
  for (std::int64_t done = 1; done < kLanes; done *= 2) {
    Vec dealt[kLanes];
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kLanes / 2; ++i) {
      dealt[i] = evens(square[2 * i], square[2 * i + 1]);
      dealt[kLanes / 2 + i] = odds(square[2 * i], square[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kLanes; ++i) square[i] = dealt[i];
  }
}

/// Takes round_up(rows, kColumns) * padded(columns).
inline Panels pack_transposed(float* to, Strided<const float> from, std::int64_t rows,
                              std::int64_t columns) {
  const Panels panels{to, kColumns, padded(columns) * kColumns};
  for (std::int64_t first = 0; first < rows; first += kLanes) {
    float* const strip = to + (panels.at(first) - panels.data);
    for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
      Vec square[kLanes];
#pragma GCC unroll 16
      for (std::int64_t r = 0; r < kLanes; ++r) {
        square[r] = first + r < rows ? lanes.load(from.data + (first + r) * from.row + i)
                                     : hn::Zero(kFloats);
      }
      transpose(square);
#pragma GCC unroll 16
      for (std::int64_t r = 0; r < kLanes; ++r) Whole::store(square[r], strip + (i + r) * kColumns);
    });
  }
  return panels;
}

/// Matrices to bring into the cache. Their rows are short and far apart, which the processor does
/// not foresee. Each tile is handed a column of cache lines, one for each term of its sums.
class Lookahead {
 public:
  struct Lines {
    const float* first;
    std::int64_t stride;
  };

  void add(Strided<const float> matrix, std::int64_t rows, std::int64_t columns) {
    if (matrix.data != nullptr) matrices_[count_++] = {{matrix.data, matrix.row}, rows, columns};
  }

  /// When there are no such lines left, they are all `idle`.
  HWY_INLINE Lines next(std::int64_t count, const float* idle) {
    if (done_ == count_ || count > matrices_[done_].rows) return {idle, 0};
    const auto& [lines, rows, columns] = matrices_[done_];
    const float* first = lines.first + std::min(row_, rows - count) * lines.stride + column_;
    column_ += kLineFloats;
    if (column_ >= columns) {
      column_ = 0;
      row_ += count;
    }
    if (row_ >= rows) {
      row_ = 0;
      ++done_;
    }
    return {first, lines.stride};
  }

 private:
  struct Matrix {
    Lines lines;
    std::int64_t rows;
    std::int64_t columns;
  };

  std::array<Matrix, 7> matrices_{};
  std::size_t count_ = 0;
  std::size_t done_ = 0;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
};

/// C = A B, or C += A B. Each sum takes its terms in order.
struct Product {
  Strided<const float> a;
  Panels b;
  Strided<float> c;
  std::int64_t rows;
  Range columns;  ///< Of B and C. It starts with a vector, and all of its last one is written.
  std::int64_t depth;
  bool accumulate = false;
};

/// Whole tiles of the first `kVectors` of B and C.
template <std::int64_t kRows, std::int64_t kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Product& given, Range rows, Lookahead& ahead) {
  const Product product = given;
  for (std::int64_t row = rows.begin; row < rows.end; row += kRows) {
    float* const c = product.c.data + row * product.c.row;
    Vec sums[kRows][kVectors];
#pragma GCC unroll 8
    for (std::int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kVectors; ++v) {
        sums[r][v] = product.accumulate ? Whole::load(c + r * product.c.row + v * kLanes)
                                        : hn::Zero(kFloats);
      }
    }
    const float* a = product.a.data + row * product.a.row;
    const float* b = product.b.data;
    auto [line, line_stride] = ahead.next(product.depth, b);
    const float* const last = b + product.depth * product.b.row;
    do {
      __builtin_prefetch(line, 0, 2);
      Vec right[kVectors];
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kVectors; ++v) right[v] = Whole::load(b + v * kLanes);
#pragma GCC unroll 8
      for (std::int64_t r = 0; r < kRows; ++r) {
        const Vec left = splat(a[r * product.a.row]);
#pragma GCC unroll 4
        for (std::int64_t v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
      line += line_stride;
      a += product.a.column;
      b += product.b.row;
    } while (b != last);
#pragma GCC unroll 8
    for (std::int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kVectors; ++v)
        Whole::store(sums[r][v], c + r * product.c.row + v * kLanes);
    }
  }
}

/// The first `vectors` of B and C. Rows are dealt evenly, 16 as 6 + 5 + 5.
template <std::int64_t kVectors = kMostVectors>
void multiply_strip(const Product& product, std::int64_t vectors, Lookahead& ahead) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_strip<kVectors - 1>(product, vectors, ahead);
  }
  static constexpr auto kTiles = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{multiply_tiles<kIndex + 1, kVectors>...};
  }
  (std::make_index_sequence<most_rows(kVectors)>());
  const std::int64_t count = ceil_div(product.rows, most_rows(kVectors));
  const std::int64_t each = product.rows / count;
  const std::int64_t in_fuller = product.rows % count * (each + 1);
  if (in_fuller > 0) kTiles[static_cast<std::size_t>(each)](product, {0, in_fuller}, ahead);
  kTiles[static_cast<std::size_t>(each - 1)](product, {in_fuller, product.rows}, ahead);
}

/// A piece of B at a time, which stays in the nearest cache while all of A's rows pass.
inline void multiply(const Product& product, Lookahead& ahead) {
  constexpr std::int64_t kPieceFloats = 5120;
  Product piece = product;
  for (std::int64_t column = product.columns.begin; column < product.columns.end;) {
    const std::int64_t width =
        std::min(kColumns - column % kColumns, padded(product.columns.end - column));
    const std::int64_t pieces = ceil_div(product.depth * width, kPieceFloats);
    const std::int64_t each = pieces > 1 ? ceil_div(product.depth, pieces) : product.depth;
    for (std::int64_t first = 0; first < product.depth; first += each) {
      piece.a.data = product.a.data + first * product.a.column;
      piece.b.data = product.b.from_row(first).at(column);
      piece.c.data = product.c.data + column;
      piece.depth = std::min(each, product.depth - first);
      piece.accumulate = product.accumulate || first > 0;
      multiply_strip(piece, width / kLanes, ahead);
    }
    column += width;
  }
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE::tiles
HWY_AFTER_NAMESPACE();

#endif
