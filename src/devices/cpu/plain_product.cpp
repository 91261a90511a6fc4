// Products of f64, i32 and i64, as blocked loops over the same description as those of f32.
#include "devices/cpu/offsets.hpp"
#include "devices/cpu/product.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kRows = 4;
constexpr std::int64_t kColumns = 4;
/// The rows that meet each strip of B while it is in the cache.
constexpr std::int64_t kBlockRows = 16 * kRows;

/// Integers are taken as unsigned, so that they wrap.
template <class T>
Body body_for(const Engine& engine, const Product& product, const Epilogue& epilogue) {
  const View all_terms{0, append(product.segments.sizes, Shape{product.run}),
                       append(product.segments.strides, Shape{product.step})};
  const std::int64_t rows = product.rows.count();
  const std::int64_t stack = product.a_stack.count();
  const std::int64_t blocks = ceil_div(rows, kBlockRows);
  const std::int64_t c_stride = product.columns * (product.side_by_side ? stack : 1);

  const auto multiply = [=](const Buffers& buffers, std::span<const std::int64_t> terms,
                            std::int64_t layer, Range own) {
    const Shape position = position_at(layer, product.a_stack.sizes);
    const std::int64_t top = own.begin + (product.side_by_side ? 0 : layer * rows);
    const std::int64_t left = product.side_by_side ? layer * product.columns : 0;
    // A tile that overhangs computes more than it stores.
    const T* a[kBlockRows];
    for (std::int64_t i = 0; i < kBlockRows; ++i) {
      a[i] = buffers.input<T>(0) + product.a_stack.at(position) +
             product.rows.at(position_at(std::min(own.begin + i, own.end - 1), product.rows.sizes));
    }
    using Line = std::array<T, kColumns>;
    std::vector<Line> strip(affordable<Line>(std::ssize(terms)));
    for (std::int64_t column = 0; column < product.columns; column += kColumns) {
      poll_cancel();
      const std::int64_t width = std::min(kColumns, product.columns - column);
      const T* b = buffers.input<T>(1) + product.b_stack.at(position) + column * product.b_column;
      for (std::int64_t k = 0; k < std::ssize(strip); ++k) {
        for (std::int64_t j = 0; j < width; ++j) {
          strip[static_cast<std::size_t>(k)].data()[j] =
              b[k * product.b_row + j * product.b_column];
        }
      }
      for (std::int64_t row = 0; row < own.size(); row += kRows) {
        T sums[kRows][kColumns] = {};
        for (std::size_t k = 0; k < terms.size(); ++k) {
#pragma GCC unroll 16
          for (std::size_t i = 0; i < kRows * kColumns; ++i) {
            sums[i / kColumns][i % kColumns] +=
                (a + row)[i / kColumns][terms[k]] * strip[k][i % kColumns];
          }
        }
        for (std::int64_t i = 0; i < std::min(kRows, own.size() - row); ++i) {
          std::copy_n(sums[i], width,
                      buffers.result<T>(0) + (top + row + i) * c_stride + left + column);
        }
      }
    }
    epilogue.run_rest(buffers, {{top, top + own.size()}, {left, left + product.columns}});
  };
  const std::int64_t cost = rows / blocks * product.depth() * product.columns;
  return [=, &pool = engine.pool](const Buffers& buffers) {
    thread_local ThreadScratch scratch;
    const auto terms = offsets_of(all_terms, {0, all_terms.count()}, scratch);
    pool.split(stack * blocks, cost, [&](Range pieces) {
      for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        multiply(buffers, terms, piece / blocks, Range{0, rows}.part(piece % blocks, blocks));
      }
    });
  };
}

}  // namespace

Body plain_product_body(const Planning& p, const Product& product) {
  const DType dtype = p.slot(0).dtype;
  const std::optional<Epilogue> epilogue = Epilogue::plan_after(p, dtype);
  if (!epilogue || product.is_packed || byte_size(dtype) < 4) return {};
  if (dtype == DType::kF64) return body_for<double>(p.engine, product, *epilogue);
  return byte_size(dtype) == 4 ? body_for<std::uint32_t>(p.engine, product, *epilogue)
                               : body_for<std::uint64_t>(p.engine, product, *epilogue);
}

}  // namespace spool::cpu
