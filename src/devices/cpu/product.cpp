#include "devices/cpu/product.hpp"

#include "devices/cpu/simd/copies.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

/// What a block of A, or of freshly packed B, may take of the second cache, in elements.
constexpr std::int64_t kCached = 32 * 1024;
constexpr std::int64_t kFirstCache = 2 * 1024;
constexpr std::int64_t kPackedDepth = 512;
/// The rows of a block when all of B stays cached, and the bounds when it does not.
constexpr std::int64_t kFewRows = 24;
constexpr Range kManyRows{48, 192};
/// A transposed A whose terms are this far apart falls on few sets of the caches. So each block of
/// this many rows is copied, for a B that is wide enough to repay that.
constexpr std::int64_t kFarApart = 256;
constexpr std::int64_t kCopiedRows = 48;
/// The columns after which the rest of an epilogue runs.
constexpr std::int64_t kEpilogueColumns = 8 * kPanel;

/// Where some of a view's elements are, in row-major order.
std::span<const std::int64_t> offsets_of(const View& view, Range range, ThreadScratch& scratch) {
  std::int64_t* const offsets = scratch.get<std::int64_t>(range.size());
  const std::int64_t width = view.sizes.back();
  Shape position = position_at(range.begin, view.sizes);
  for (std::int64_t done = 0; done < range.size();) {
    const std::int64_t count = std::min(width - position.back(), range.size() - done);
    const std::int64_t first = view.at(position);
    for (std::int64_t i = 0; i < count; ++i) offsets[done++] = first + i * view.strides.back();
    position.back() = width - 1;
    advance(position, view.sizes);
  }
  return {offsets, static_cast<std::size_t>(range.size())};
}

class ProductBody {
 public:
  ProductBody(const Engine& engine, const Product& product, Epilogue epilogue)
      : engine_(engine),
        product_(product),
        epilogue_(std::move(epilogue)),
        rows_(product.rows.count()),
        segments_(product.segments.count()),
        depth_(product.depth()),
        stack_(product.a_stack.count()) {
    product_.rows = product.rows.merged().as_matrices();
    product_.segments = product.segments.merged().as_matrices();
    copies_a_ = !product.is_packed && !product.unpack && segments_ == 1 &&
                product.step >= kFarApart && product.run >= kFarApart &&
                product.columns >= 8 * kPanel && product_.rows.sizes.back() == rows_ &&
                product_.rows.strides.back() == 1;

    // Dividing the rows, each thread reads all of B; dividing the columns, it reads all of A and
    // leaves C in pieces for the next launch to collect from the other cores.
    const double cost = static_cast<double>(stack_ * product.columns) *
                        static_cast<double>(depth_) * std::max(1.0, static_cast<double>(rows_) / 4);
    const std::int64_t tile_rows = engine.simd.products.tile_rows;
    const auto size = [](std::int64_t a, std::int64_t b) {
      return static_cast<double>(a) * static_cast<double>(b);
    };
    by_rows_ = size(rows_, depth_ + product.columns) >= size(depth_, product.columns) &&
               rows_ > 2 * tile_rows;
    const bool repeats_work = by_rows_ ? !product.is_packed : rows_ * product.run > kCached;
    const bool is_brief = cost < 1e6;
    const std::int64_t tasks = engine.pool.tasks_for(cost, repeats_work || is_brief ? 1 : 4);
    const std::int64_t wanted = ceil_div(tasks, stack_);
    const std::int64_t tile_columns = engine.simd.products.tile_columns;
    unit_ = by_rows_ ? tile_rows
                     : (2 * product.columns >= wanted * tile_columns &&
                                product.columns >= 2 * tile_columns
                            ? tile_columns
                            : kPanel);
    pieces_ = std::min(wanted, ceil_div(by_rows_ ? rows_ : product.columns, unit_));
    tasks_ = std::min(tasks, stack_ * pieces_);
  }

  void operator()(const Buffers& buffers) const {
    engine_.pool.run(tasks_, [&](std::int64_t task) {
      const Range pieces = Range{0, stack_ * pieces_}.part(task, tasks_);
      for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        Tile area{{0, rows_}, {0, product_.columns}};
        Range& divided = by_rows_ ? area.rows : area.columns;
        divided = divided.part(piece % pieces_, pieces_, unit_);
        multiply(buffers, piece / pieces_, area);
      }
    });
  }

 private:
  /// A stretch of the sums: whole segments, or part of one.
  struct Stretch {
    Range segments;
    Range run;
  };

  void multiply(const Buffers& buffers, std::int64_t layer, const Tile& area) const {
    const Shape position = position_at(layer, product_.a_stack.sizes);
    const float* a = buffers.input(0) + product_.a_stack.at(position);
    const float* b = buffers.input(1) + product_.b_stack.at(position);
    if (product_.is_packed) {
      return multiply_stretch(buffers, layer, area, {{0, segments_}, {0, product_.run}}, a,
                              b + area.columns.begin * depth_);
    }

    thread_local ThreadScratch scratch;
    const std::int64_t run_parts = ceil_div(product_.run, kPackedDepth / (copies_a_ ? 2 : 1));
    const std::int64_t segment_parts =
        ceil_div(segments_, std::max<std::int64_t>(1, kPackedDepth / product_.run));
    const std::int64_t unit = product_.unpack ? kPanel : 1;
    const std::int64_t longest =
        ceil_div(segments_, segment_parts) * round_up(ceil_div(product_.run, run_parts), unit);
    const std::int64_t width =
        round_up(kCached * (copies_a_ ? 3 : 2) / 2 / longest, engine_.simd.products.tile_columns);
    float* const panels = scratch.get(longest * width);
    for (std::int64_t column = area.columns.begin; column < area.columns.end; column += width) {
      const Range columns{column, std::min(area.columns.end, column + width)};
      for (std::int64_t part = 0; part < segment_parts * run_parts; ++part) {
        const Stretch stretch{Range{0, segments_}.part(part / run_parts, segment_parts),
                              Range{0, product_.run}.part(part % run_parts, run_parts, unit)};
        const std::int64_t first = stretch.segments.begin * product_.run + stretch.run.begin;
        if (product_.unpack) {
          product_.unpack(buffers, panels, stretch.run, columns);
        } else {
          pack_panels(engine_, panels,
                      {b + first * product_.b_row + column * product_.b_column, product_.b_row,
                       product_.b_column},
                      stretch.segments.size() * stretch.run.size(), columns.size());
        }
        multiply_stretch(buffers, layer, {area.rows, columns}, stretch, a, panels);
      }
    }
  }

  /// `panels` start at the area's first column.
  void multiply_stretch(const Buffers& buffers, std::int64_t layer, const Tile& area,
                        const Stretch& stretch, const float* a, const float* panels) const {
    thread_local ThreadScratch row_offsets;
    thread_local ThreadScratch segment_offsets;
    const std::int64_t depth = stretch.segments.size() * stretch.run.size();
    const bool is_last = stretch.segments.end == segments_ && stretch.run.end == product_.run;
    // Where this product is in the result.
    const std::int64_t top = product_.side_by_side ? 0 : layer * rows_;
    const std::int64_t left = product_.side_by_side ? layer * product_.columns : 0;
    const std::int64_t c_stride = product_.columns * (product_.side_by_side ? stack_ : 1);

    simd::Block block{.a = a + stretch.run.begin * product_.step,
                      .rows = {},
                      .segments = offsets_of(product_.segments, stretch.segments, segment_offsets),
                      .run = stretch.run.size(),
                      .step = product_.step,
                      .panels = nullptr,
                      .panel_stride = depth * kPanel,
                      .columns = 0,
                      .c = nullptr,
                      .c_stride = c_stride,
                      .accumulate = stretch.segments.begin > 0 || stretch.run.begin > 0};
    const std::int64_t block_rows =
        copies_a_ ? kCopiedRows
        : depth * area.columns.size() <= kCached
            ? std::clamp(kFirstCache / depth, kFewRows, 4 * kFewRows)
            : std::clamp(kCached / block.run, kManyRows.begin, kManyRows.end);
    const std::int64_t blocks =
        std::max<std::int64_t>(1, (area.rows.size() + block_rows / 2) / block_rows);
    const std::int64_t width =
        is_last && epilogue_.has_rest() ? kEpilogueColumns : area.columns.size();
    for (std::int64_t number = 0; number < blocks; ++number) {
      const Range rows = area.rows.part(number, blocks, engine_.simd.products.tile_rows);
      block.rows = offsets_of(product_.rows, copies_a_ ? Range{0, rows.size()} : rows, row_offsets);
      if (copies_a_) {
        thread_local ThreadScratch scratch;
        float* const copy = scratch.get(depth * rows.size());
        const float* corner = a + stretch.run.begin * product_.step + rows.begin;
        engine_.simd.copies.copy({copy, rows.size(), 1}, {corner, product_.step, 1}, depth,
                                 rows.size(), sizeof(float));
        block.a = copy;
        block.step = rows.size();
      }
      for (std::int64_t column = area.columns.begin; column < area.columns.end; column += width) {
        const std::int64_t corner = (top + rows.begin) * c_stride + left + column;
        block.panels = panels + (column - area.columns.begin) * depth;
        block.columns = std::min(width, area.columns.end - column);
        block.c = buffers.result(0) + corner;
        if (is_last) block.finish = epilogue_.finish(buffers).at(left + column, corner);
        engine_.simd.products.multiply(block);
        if (!is_last) continue;
        epilogue_.run_rest(buffers, {{top + rows.begin, top + rows.end},
                                     {left + column, left + column + block.columns}});
      }
    }
  }

  const Engine& engine_;
  Product product_;
  Epilogue epilogue_;
  std::int64_t rows_;
  std::int64_t segments_;
  std::int64_t depth_;
  std::int64_t stack_;
  bool copies_a_ = false;
  bool by_rows_ = false;
  std::int64_t unit_ = 1;    ///< Of the rows or columns that are divided.
  std::int64_t pieces_ = 1;  ///< Of each product.
  std::int64_t tasks_ = 1;
};

}  // namespace

Body product_body(const Engine& engine, const Product& product, const Epilogue& epilogue) {
  return ProductBody(engine, product, epilogue);
}

void pack_panels(const Engine& engine, float* panels, simd::Strided<const float> matrix,
                 std::int64_t depth, std::int64_t columns) {
  for (std::int64_t column = 0; column < columns; column += kPanel, panels += depth * kPanel) {
    const std::int64_t width = std::min(kPanel, columns - column);
    if (width < kPanel) std::fill_n(panels, depth * kPanel, 0.0F);
    engine.simd.copies.copy({panels, kPanel, 1},
                            {matrix.data + column * matrix.column, matrix.row, matrix.column},
                            depth, width, sizeof(float));
  }
}

}  // namespace spool::cpu
