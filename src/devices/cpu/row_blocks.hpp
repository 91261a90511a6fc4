// What the products on quantised weights share: their kernels take dense rows of A, a block at a
// time, and each thread prepares the blocks that it needs for itself.
#pragma once

#include <algorithm>

#include "devices/cpu/offsets.hpp"
#include "devices/cpu/planning.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {

/// The rows of a matrix, or the patches of an image. Term (segment * run + k) of a row is
/// `segments[segment] + k * step` from its start.
class StridedRows {
 public:
  /// Rows of `terms`, which are wanted `padded` long.
  StridedRows(const View& starts, const View& terms, std::int64_t padded);

  /// Where they lie, if they are dense there, or else gathered into the scratch, and padded with
  /// `zero`.
  template <class T>
  const T* dense(const T* a, Range rows, ThreadScratch& scratch, T zero = {}) const {
    if (is_dense_) return a + rows.begin * padded_;
    T* const gathered = scratch.get<T>(rows.size() * padded_);
    thread_local ThreadScratch offsets;
    const auto segments = offsets_of(segments_, {0, segments_.count()}, offsets);
    Shape position = position_at(rows.begin, starts_.sizes);
    for (std::int64_t row = 0; row < rows.size(); ++row, advance(position, starts_.sizes)) {
      const T* const start = a + starts_.at(position);
      T* to = gathered + row * padded_;
      for (const std::int64_t segment : segments) {
        if (step_ == 1) {
          to = std::copy_n(start + segment, run_, to);
        } else {
          for (std::int64_t k = 0; k < run_; ++k) *to++ = start[segment + k * step_];
        }
      }
      std::fill(to, gathered + (row + 1) * padded_, zero);
    }
    return gathered;
  }

 private:
  View starts_;
  View segments_;
  std::int64_t run_ = 0;
  std::int64_t step_ = 0;
  std::int64_t padded_;
  bool is_dense_ = false;
};

/// A stack of products, cut into tasks. Pieces are numbered by layer, block of rows and panel, and
/// a task takes a run of them.
class RowBlocks {
 public:
  struct Sizes {
    std::int64_t layers, rows, columns;
    std::int64_t row_bytes;     ///< As the kernel reads one.
    std::int64_t column_bytes;  ///< Of the weights.
  };

  RowBlocks(ThreadPool& pool, const Sizes& sizes);

  /// Calls `visit(layer, rows, columns)` for rectangles that cover the products, and start on a
  /// panel.
  template <class Visit>
  void run(const Visit& visit) const {
    pool_.run(tasks_, [&](std::int64_t task) {
      const Range pieces = Range{0, sizes_.layers * blocks_ * panels_}.part(task, tasks_);
      for (std::int64_t block = pieces.begin / panels_; block * panels_ < pieces.end; ++block) {
        const std::int64_t first = std::max<std::int64_t>(0, pieces.begin - block * panels_);
        const std::int64_t last = pieces.end - block * panels_;
        visit(
            block / blocks_, Range{0, sizes_.rows}.part(block % blocks_, blocks_),
            Range{first * primitives::kPanel, std::min(sizes_.columns, last * primitives::kPanel)});
      }
    });
  }

 private:
  ThreadPool& pool_;
  Sizes sizes_;
  std::int64_t panels_;
  std::int64_t blocks_ = 1;  ///< Of the rows of one layer.
  std::int64_t tasks_ = 1;
};

}  // namespace spool::cpu
