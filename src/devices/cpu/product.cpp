#include "devices/cpu/product.hpp"

#include <bit>

#include "devices/cpu/caches.hpp"
#include "devices/cpu/offsets.hpp"
#include "devices/cpu/simd/copies.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

/// The terms that are packed at a time.
constexpr std::int64_t kPackedDepth = 256;
/// A long sum is cut into at most this many parts, of at least this many terms.
constexpr std::int64_t kMostParts = 16;
constexpr std::int64_t kShortestPart = 512;
/// The rows of a block when all of B stays cached, and when it does not.
constexpr Range kFewRows{24, 96};
constexpr Range kManyRows{48, 256};
/// A matrix whose rows are no further apart than this is as compact as its panels would be.
constexpr std::int64_t kCompact = 4 * kPanel;
/// The columns after which the rest of an epilogue runs.
constexpr std::int64_t kEpilogueColumns = 16 * kPanel;

/// A stretch of the sums: whole segments, or part of one.
struct Stretch {
  Range segments;
  Range run;

  std::int64_t depth() const { return segments.size() * run.size(); }
};

/// What a task multiplies at a time: a rectangle of one product of the stack, over some stretches.
struct Piece {
  std::int64_t layer;
  Tile area;
  Range stretches;
  float* result;
};

class ProductBody {
 public:
  ProductBody(const Engine& engine, const Product& product, Epilogue epilogue)
      : engine_(engine),
        tiles_(engine.simd.products),
        product_(product),
        epilogue_(std::move(epilogue)),
        rows_(product.rows.count()),
        segments_(product.segments.count()),
        depth_(product.depth()),
        stack_(product.a_stack.count()),
        c_stride_(
            std::max(product.c_stride, product.columns * (product.side_by_side ? stack_ : 1))) {
    product_.rows = product.rows.merged().as_matrices();
    product_.segments = product.segments.merged().as_matrices();
    choose_stretches();
    choose_tasks();
  }

  void operator()(const Buffers& buffers) const {
    thread_local ThreadScratch partial_sums;
    const std::int64_t count = rows_ * product_.columns;
    float* const sums = parts_ > 1 ? partial_sums.get(parts_ * count) : buffers.result(0);
    engine_.pool.run(tasks_, [&](std::int64_t task) {
      const Range pieces = Range{0, stack_ * parts_ * pieces_}.part(task, tasks_);
      for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        Tile area{{0, rows_}, {0, product_.columns}};
        Range& divided = by_rows_ ? area.rows : area.columns;
        divided = divided.part(piece % pieces_, pieces_, unit_);
        const std::int64_t part = piece / pieces_ % parts_;
        multiply(buffers,
                 {piece / pieces_ / parts_, area,
                  Range{0, segment_parts_ * run_parts_}.part(part, parts_), sums + part * count});
      }
    });
    if (parts_ > 1) add_up(engine_, buffers.result(0), sums, parts_, count);
  }

 private:
  void choose_stretches() {
    const bool is_matrix = !product_.is_packed && !product_.unpack;
    packs_a_ = is_matrix && segments_ == 1 && product_.step > kCompact &&
               product_.columns >= kCompact && product_.rows.sizes.back() == rows_ &&
               product_.rows.strides.back() == 1 && rows_ >= kPanel;
    packs_b_ =
        !product_.is_packed &&
        !(is_matrix && product_.b_column == 1 && product_.columns % kPanel == 0 &&
          product_.b_row > 0 && (product_.b_row <= kCompact || rows_ <= 2 * tiles_.tile_rows));
    // The panels in use, those being fetched and a block of A must share the second cache.
    const std::int64_t longest = product_.is_packed   ? caches().second / 8 / tiles_.tile_columns
                                 : product_.step == 1 ? 2 * kPackedDepth
                                                      : kPackedDepth;
    run_parts_ = ceil_div(product_.run, longest);
    segment_parts_ = ceil_div(segments_, std::max<std::int64_t>(1, longest / product_.run));

    if (!product_.may_cut_sums || stack_ > 1 || !epilogue_.is_empty()) return;
    // The partial sums must stay small beside the operands.
    const std::int64_t affordable =
        depth_ * (rows_ + product_.columns) / (4 * rows_ * product_.columns);
    parts_ = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(
        std::max<std::int64_t>(1, std::min({kMostParts, affordable, depth_ / kShortestPart,
                                            segment_parts_ * run_parts_})))));
  }

  /// Dividing the rows, each thread reads all of B; dividing the columns, it reads all of A and
  /// leaves C in pieces for the next launch to collect from the other cores.
  void choose_tasks() {
    const auto size = [](std::int64_t a, std::int64_t b) {
      return static_cast<double>(a) * static_cast<double>(b);
    };
    const std::int64_t columns = product_.columns;
    const double cost = size(stack_ * columns, depth_) * std::max(1.0, size(rows_, 1) / 4);
    by_rows_ =
        size(rows_, depth_ + columns) >= size(depth_, columns) && rows_ > 2 * tiles_.tile_rows;
    // Smaller tasks even out the threads, but each would pack the shared operand again.
    const bool repeats_work = (by_rows_ ? packs_b_ : packs_a_) && parts_ * stack_ == 1;
    const bool is_brief = cost < 1e6;
    const std::int64_t tasks =
        repeats_work || is_brief ? engine_.pool.tasks_for(cost, 1) : engine_.pool.tasks_for(cost);
    const std::int64_t wanted =
        parts_ >= engine_.pool.threads() ? 1 : ceil_div(tasks, stack_ * parts_);
    // With B at hand, even a few rows are best kept on one core each from launch to launch.
    if (keeps_b(1) && !by_rows_ && rows_ >= 4 * engine_.pool.threads()) {
      by_rows_ = true;
      tasks_ = pieces_ = std::min(tasks, engine_.pool.threads());
      return;
    }
    const bool has_whole_tiles = columns % (tiles_.tile_columns * engine_.pool.threads()) == 0;
    unit_ = by_rows_ ? tiles_.tile_rows : (has_whole_tiles ? tiles_.tile_columns : kPanel);
    pieces_ = std::min(wanted, ceil_div(by_rows_ ? rows_ : columns, unit_));
    // A narrow piece would have narrow tiles.
    if (!by_rows_ && !has_whole_tiles && columns < 2 * pieces_ * tiles_.tile_columns)
      pieces_ = std::min(pieces_, ceil_div(engine_.pool.threads(), stack_ * parts_));
    tasks_ = std::min(tasks, stack_ * parts_ * pieces_);
  }

  /// Whether B stays in the cores' caches between calls, when this many divide it.
  bool keeps_b(std::int64_t sharers) const {
    return product_.recurring_floats && *product_.recurring_floats / sharers <= caches().second / 2;
  }

  Stretch stretch(std::int64_t number) const {
    return {
        Range{0, segments_}.part(number / run_parts_, segment_parts_),
        Range{0, product_.run}.part(number % run_parts_, run_parts_, product_.unpack ? kPanel : 1)};
  }

  std::int64_t first_term(const Stretch& of) const {
    return of.segments.begin * product_.run + of.run.begin;
  }

  void multiply(const Buffers& buffers, Piece piece) const {
    const Shape position = position_at(piece.layer, product_.a_stack.sizes);
    const float* a = buffers.input(0) + product_.a_stack.at(position);
    const float* b = buffers.input(1) + product_.b_stack.at(position);
    const Range all = piece.area.columns;
    const std::int64_t longest = stretch(0).depth();
    const std::int64_t chunks = packs_b_ ? ceil_div(all.size() * longest, caches().second / 2) : 1;
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range columns = piece.area.columns = all.part(chunk, chunks, tiles_.tile_columns);
      for (std::int64_t number = piece.stretches.begin; number < piece.stretches.end; ++number) {
        const Stretch now = stretch(number);
        if (columns.size() == 0 || now.depth() == 0) continue;
        simd::Block block = panels_of(buffers, b, now, columns);
        block.a = a + now.run.begin * product_.step;
        block.accumulate = number > piece.stretches.begin;
        multiply_stretch(buffers, piece, now, block);
      }
    }
  }

  /// A block that has only its B: where that lies, or freshly packed.
  simd::Block panels_of(const Buffers& buffers, const float* b, const Stretch& now,
                        Range columns) const {
    const Range terms{first_term(now), first_term(now) + now.depth()};
    simd::Block block{};
    if (product_.is_packed) {
      block.panel_stride = depth_ * kPanel;
      block.panels = b + columns.begin * depth_ + terms.begin * kPanel;
      if (keeps_b(by_rows_ ? 1 : std::min(tasks_, engine_.pool.threads()))) return block;
      block.next_panels =
          terms.end < depth_ ? block.panels + terms.size() * kPanel : b + columns.end * depth_;
      return block;
    }
    b += terms.begin * product_.b_row + columns.begin * product_.b_column;
    if (!packs_b_) {
      block.panels = b;
      block.panel_stride = kPanel;
      block.panel_step = product_.b_row;
      return block;
    }
    thread_local ThreadScratch scratch;
    float* const panels = scratch.get(terms.size() * round_up(columns.size(), kPanel));
    if (product_.unpack) {
      product_.unpack(buffers, panels, terms, columns);
    } else {
      pack_panels(engine_, panels, {b, product_.b_row, product_.b_column}, terms.size(),
                  columns.size());
    }
    block.panels = panels;
    block.panel_stride = terms.size() * kPanel;
    return block;
  }

  /// Gives the block some rows of A, which starts at `a`.
  void find_rows(simd::Block& block, const float* a, Range rows) const {
    thread_local ThreadScratch offsets;
    if (!packs_a_) {
      block.rows = offsets_of(product_.rows, rows, offsets);
      return;
    }
    // The terms of a transposed A lie far apart, and would fall on few sets of the caches.
    thread_local ThreadScratch scratch;
    float* const panels = scratch.get(block.run * round_up(rows.size(), kPanel));
    tiles_.pack_rows(panels, a + rows.begin, product_.step, block.run, rows.size());
    const View packed{0, {ceil_div(rows.size(), kPanel), kPanel}, {block.run * kPanel, 1}};
    block.rows = offsets_of(packed, {0, rows.size()}, offsets);
    block.a = panels;
    block.step = kPanel;
  }

  void multiply_stretch(const Buffers& buffers, const Piece& piece, const Stretch& now,
                        simd::Block block) const {
    thread_local ThreadScratch segment_offsets;
    const simd::Block whole = block;
    const auto& [all_rows, all_columns] = piece.area;
    const bool is_last = first_term(now) + now.depth() == depth_;
    // Where this product is in the result.
    const std::int64_t top = product_.side_by_side ? 0 : piece.layer * rows_;
    const std::int64_t left = product_.side_by_side ? piece.layer * product_.columns : 0;
    block.segments = offsets_of(product_.segments, now.segments, segment_offsets);
    block.run = now.run.size();
    block.step = product_.step;
    block.c_stride = c_stride_;

    const bool stays_cached = now.depth() * all_columns.size() <= caches().second / 4;
    const std::int64_t block_rows =
        stays_cached && !packs_a_
            ? std::clamp(caches().first / 4 / now.depth(), kFewRows.begin, kFewRows.end)
            : std::clamp(caches().second / 4 / block.run, kManyRows.begin, kManyRows.end);
    const std::int64_t blocks =
        std::max<std::int64_t>(1, (all_rows.size() + block_rows / 2) / block_rows);
    const std::int64_t strips =
        is_last && epilogue_.has_rest() ? ceil_div(all_columns.size(), kEpilogueColumns) : 1;
    for (std::int64_t number = 0; number < blocks; ++number) {
      poll_cancel();  // Smaller pieces would pack B more often, so one may be long.
      const Range rows = all_rows.part(number, blocks, tiles_.tile_rows);
      find_rows(block, whole.a, rows);
      for (std::int64_t strip = 0; strip < strips; ++strip) {
        const Range columns = all_columns.part(strip, strips, tiles_.tile_columns);
        const auto panels_at = [&](std::int64_t column) {
          return whole.panels + (column - all_columns.begin) / kPanel * block.panel_stride;
        };
        const std::int64_t corner = (top + rows.begin) * c_stride_ + left + columns.begin;
        block.panels = panels_at(columns.begin);
        if (whole.next_panels == nullptr || (stays_cached && number > 0)) {
          block.next_panels = nullptr;
        } else if (strip + 1 < strips) {
          block.next_panels = panels_at(columns.end);
        } else {
          block.next_panels = number + 1 < blocks ? whole.panels : whole.next_panels;
        }
        block.columns = columns.size();
        block.c = piece.result + corner;
        if (is_last) block.finish = epilogue_.finish(buffers).at(left + columns.begin, corner);
        tiles_.multiply(block);
        if (!is_last) continue;
        epilogue_.run_rest(buffers, {{top + rows.begin, top + rows.end},
                                     {left + columns.begin, left + columns.end}});
      }
    }
  }

  const Engine& engine_;
  const simd::ProductKernels& tiles_;
  Product product_;
  Epilogue epilogue_;
  std::int64_t rows_;
  std::int64_t segments_;
  std::int64_t depth_;
  std::int64_t stack_;
  std::int64_t c_stride_;
  bool packs_a_ = false;
  bool packs_b_ = false;
  std::int64_t segment_parts_ = 1;  ///< Each of these has `run_parts_` stretches.
  std::int64_t run_parts_ = 1;
  std::int64_t parts_ = 1;  ///< Of each sum, which are added at the end.
  bool by_rows_ = false;
  std::int64_t unit_ = 1;    ///< Of the rows or columns that are divided.
  std::int64_t pieces_ = 1;  ///< Of each part of each product.
  std::int64_t tasks_ = 1;
};

}  // namespace

Body product_body(const Engine& engine, const Product& product, const Epilogue& epilogue) {
  return ProductBody(engine, product, epilogue);
}

void pack_panels(const Engine& engine, float* panels, simd::Strided<const float> matrix,
                 std::int64_t depth, std::int64_t columns) {
  if (matrix.column == 1)
    return engine.simd.products.pack_rows(panels, matrix.data, matrix.row, depth, columns);
  for (std::int64_t column = 0; column < columns; column += kPanel, panels += depth * kPanel) {
    const std::int64_t width = std::min(kPanel, columns - column);
    if (width < kPanel) std::fill_n(panels, depth * kPanel, 0.0F);
    engine.simd.copies.copy({panels, kPanel, 1},
                            {matrix.data + column * matrix.column, matrix.row, matrix.column},
                            depth, width, sizeof(float));
  }
}

void add_up(const Engine& engine, float* total, const float* parts, std::int64_t number,
            std::int64_t count) {
  const std::vector<float> ones(static_cast<std::size_t>(number), 1);
  engine.pool.split(ceil_div(count, kTile), number * kTile, [&](Range tiles) {
    for (std::int64_t at = tiles.begin * kTile; at < tiles.end * kTile; at += kTile) {
      engine.simd.products.blend_rows(total + at, ones.data(), parts + at, count, number,
                                      std::min(kTile, count - at));
    }
  });
}

}  // namespace spool::cpu
