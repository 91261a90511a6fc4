#pragma once

#include "devices/cpu/planning.hpp"

namespace spool::cpu {

/// Copies between two views of equal sizes, as a stack of matrices, on all the threads.
class StridedCopy {
 public:
  StridedCopy(const Engine& engine, DType dtype, const View& to, const View& from);

  void operator()(void* to, const void* from) const;
  /// In the pool's unit.
  double cost() const { return 2 * static_cast<double>(views_[0].count()); }

 private:
  const Engine& engine_;
  std::int64_t element_bytes_;
  std::array<View, 2> views_;  ///< To and from, each with at least two axes.
  std::int64_t block_rows_ = 1;
  std::int64_t block_columns_ = 1;
};

/// Each copies the input of its number into the result.
Body gathering(ThreadPool& pool, std::vector<StridedCopy> copies);

/// Copies input 0, which has this view, to a dense result.
Body copy_body(const Engine& engine, DType dtype, const View& from);

/// Copies input 0 to `interior`, a view of a dense result of this shape, and fills the rest.
Body pad_body(const Engine& engine, DType dtype, const View& from, const Shape& shape,
              const View& interior, Scalar fill);

}  // namespace spool::cpu
