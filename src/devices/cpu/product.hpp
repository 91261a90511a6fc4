// Blocking and threading around the product kernel. No division of the work among threads changes
// the order of a sum.
#pragma once

#include "devices/cpu/epilogue.hpp"
#include "devices/cpu/simd/products.hpp"

namespace spool::cpu {

/// A stack of products C = A B, with A addressed as in `simd::Block`. The operands are inputs 0 and
/// 1 of the launch, and C is its dense result.
struct Product {
  View rows;      ///< Where each row of A starts.
  View segments;  ///< Where each segment of a row starts.
  std::int64_t run;
  std::int64_t step;
  std::int64_t columns;

  /// B is in panels already, or else is a matrix with these strides, and is packed piece by piece.
  bool is_packed = false;
  std::int64_t b_row = 0;
  std::int64_t b_column = 0;
  /// If given, this makes the panels for some of B's rows and columns.
  std::function<void(const Buffers&, float* panels, Range terms, Range columns)> unpack{};

  /// Where each product of the stack starts in A and in B.
  View a_stack{};
  View b_stack{};
  /// Whether the products lie side by side in C, as groups of channels do, or one after another.
  bool side_by_side = false;
  /// Between the rows of C, if there are gaps.
  std::int64_t c_stride = 0;
  /// Whether long sums may be cut into parts, by the shapes alone. A weight's gradient sums over
  /// the batch, and each thread then reads only the examples that it has in its cache.
  bool may_cut_sums = false;
  /// For a packed B that may stay cached from one call to the next: the floats that would have to.
  std::optional<std::int64_t> recurring_floats{};

  std::int64_t depth() const { return segments.count() * run; }
};

Body product_body(const Engine& engine, const Product& product, const Epilogue& epilogue);
/// For the launch's type and epilogue, where that is not f32. Empty if it has no loop.
Body plain_product_body(const Planning& p, const Product& product);

/// Copies a matrix into panels that are `depth` long, and pads the last with zeros.
void pack_panels(const Engine& engine, float* panels, simd::Strided<const float> matrix,
                 std::int64_t depth, std::int64_t columns);

/// Adds `number` arrays of `count` elements, which follow one another, in order.
void add_up(const Engine& engine, float* total, const float* parts, std::int64_t number,
            std::int64_t count);

}  // namespace spool::cpu
