// What the reference loops of the products share. They widen their operands once and then build a
// row of sums at a time, which keeps the innermost loop plain. Each sum still takes its terms in
// order.
#pragma once

#include "primitives/map.hpp"
#include "primitives/matmul.hpp"
#include "primitives/working_memory.hpp"

namespace spool::primitives {

/// A double for floats. For integers it is 64 bits that wrap, whose low ones are the same whatever
/// the width.
template <class Sum>
Sum widen(Scalar element) {
  if constexpr (std::is_same_v<Sum, double>) {
    return element.real();
  } else {
    return static_cast<Sum>(element.integer());
  }
}

/// A dense copy of a tensor, in the type in which it is summed.
template <class Sum>
class Widened {
 public:
  /// `element(position)` gives each.
  template <class Element>
  Widened(const Shape& shape, Element element) : view_(View::dense(shape)) {
    elements_.reserve(affordable<Sum>(view_.count()));
    for_each_position(shape,
                      [&](const Shape& position) { elements_.push_back(element(position)); });
  }
  explicit Widened(const TensorRef& tensor)
      : Widened(tensor.shape(), [&](const Shape& at) { return widen<Sum>(tensor.get(at)); }) {}

  /// Input 1 of a product, out of its panels if it is packed.
  static Widened weights_of(const Launch& launch) {
    const TensorRef& weights = launch.inputs[1];
    if (!launch.attributes.has("packed")) return Widened(weights);
    const std::size_t last = weights.rank() - 1;
    const View within = weights.view.axes(1, last);
    return {with_last(part(weights.shape(), 1, last + 1), launch.attributes.integer("packed")),
            [&](const Shape& at) {
              const std::int64_t place = within.at(at) +
                                         at.back() / kPanel * weights.view.strides[0] +
                                         at.back() % kPanel * weights.view.strides[last];
              return widen<Sum>(load(weights.dtype, weights.data, place));
            }};
  }

  /// From now on, it is read by the positions of this shape.
  void broadcast_to(const Shape& shape) { view_ = view_.broadcast_to(shape); }

  const Shape& shape() const { return view_.sizes; }
  /// The element at a position, which the rest of its row follows, and then the next rows.
  const Sum* from(const Shape& position) const { return elements_.data() + view_.at(position); }

 private:
  View view_;
  std::vector<Sum> elements_;
};

template <class Sum>
void add_scaled(std::span<Sum> sums, Sum factor, const Sum* row) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += factor * row[i];
}

/// As `store_product`, with each sum rounded to `dtype`. `add_row(first, sums)` adds the terms of
/// the row that begins at this position to zeros.
template <class Sum, class AddRow>
void store_rows(const Launch& launch, std::size_t operands, DType dtype, AddRow add_row) {
  std::vector<Sum> sums;
  store_product(launch, operands, [&](const Shape& position) {
    if (position.back() == 0) {
      poll_cancel();
      sums.assign(affordable<Sum>(launch.results[0].shape().back()), 0);
      add_row(position, std::span(sums));
    }
    const Sum sum = sums[static_cast<std::size_t>(position.back())];
    if constexpr (std::is_same_v<Sum, double>) {
      return Scalar::of(dtype, sum);
    } else {
      return Scalar::of_integer(dtype, static_cast<std::int64_t>(sum));
    }
  });
}

/// Stores [..., M, K] by [..., K, N], where the first is input 0 and the leading axes broadcast.
template <class Sum>
void store_matrix_product(const Launch& launch, Widened<Sum> b, DType dtype) {
  const Shape& shape = launch.results[0].shape();
  const std::size_t row_axis = shape.size() - 2;
  const std::int64_t depth = launch.inputs[0].shape().back();
  Widened<Sum> a(launch.inputs[0]);
  a.broadcast_to(with_last(shape, depth));
  b.broadcast_to(with(shape, row_axis, depth));
  store_rows<Sum>(launch, 2, dtype, [&](const Shape& first, std::span<Sum> sums) {
    if (depth == 0) return;
    const Sum* row = a.from(first);
    const Sum* matrix = b.from(with(first, row_axis, 0));
    for (std::int64_t k = 0; k < depth; ++k) add_scaled(sums, row[k], matrix + k * shape.back());
  });
}

}  // namespace spool::primitives
