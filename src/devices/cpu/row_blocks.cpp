#include "devices/cpu/row_blocks.hpp"

#include "devices/cpu/caches.hpp"

namespace spool::cpu {
namespace {

constexpr Range kPreparedRows{24, 96};
/// A task prepares its rows anew, which this many panels repay.
constexpr std::int64_t kPanelsPerTask = 32;

}  // namespace

StridedRows::StridedRows(const View& starts, const View& terms, std::int64_t padded)
    : starts_(starts.merged().as_matrices()), padded_(padded) {
  const View merged = terms.merged().as_matrices();
  segments_ = merged.axes(0, merged.rank() - 1);
  run_ = merged.sizes.back();
  step_ = merged.strides.back();
  const View whole{0, append(starts.sizes, terms.sizes), append(starts.strides, terms.strides)};
  is_dense_ = terms.count() == padded && whole.is_dense();
}

RowBlocks::RowBlocks(ThreadPool& pool, const Sizes& sizes)
    : pool_(pool), sizes_(sizes), panels_(ceil_div(sizes.columns, primitives::kPanel)) {
  const std::int64_t cached_bytes = caches().second;  // A quarter of it, as that counts floats.
  blocks_ = ceil_div(sizes.rows, std::clamp(cached_bytes / sizes.row_bytes, kPreparedRows.begin,
                                            kPreparedRows.end));
  const std::int64_t pieces = sizes.layers * blocks_ * panels_;
  // Reading the weights costs as much as multiplying a few rows by them.
  const double cost = static_cast<double>(sizes.layers * panels_ * primitives::kPanel) *
                      static_cast<double>(sizes.column_bytes) *
                      static_cast<double>(sizes.rows + 3) / 8;
  const std::int64_t repaid = pieces / std::min(panels_, kPanelsPerTask) / pool.threads();
  tasks_ = std::min(pieces, pool.tasks_for(cost, std::clamp<std::int64_t>(repaid, 1, 4)));
}

}  // namespace spool::cpu
