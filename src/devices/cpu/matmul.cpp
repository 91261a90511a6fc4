#include "devices/cpu/product.hpp"

namespace spool::cpu {

Body plan_matmul(Planning& p) {
  const std::optional<Epilogue> epilogue = Epilogue::plan(p);
  if (!epilogue) return {};
  const Shape shape = p.result().shape;
  const std::size_t row_axis = shape.size() - 2;
  const std::int64_t depth = p.shape(0).back();
  const View a = p.view(0).broadcast_to(with_last(shape, depth));
  // While B is the same for all of them, the matrices of A are one tall matrix.
  Product product{.rows = a.axes(0, row_axis + 1),
                  .segments = {},
                  .run = depth,
                  .step = a.strides.back(),
                  .columns = shape.back(),
                  .is_packed = p.attributes().has("packed")};
  if (product.is_packed) {
    p.make_dense(1);
    return product_body(p.engine, product, *epilogue);
  }

  const View b = p.view(1).broadcast_to(with(shape, row_axis, depth));
  product.b_row = b.strides[row_axis];
  product.b_column = b.strides.back();
  std::size_t stacked = row_axis;
  while (stacked > 0 && b.strides[stacked - 1] == 0) --stacked;
  product.rows = a.axes(stacked, row_axis + 1);
  product.a_stack = a.axes(0, stacked);
  product.b_stack = b.axes(0, stacked);
  return product_body(p.engine, product, *epilogue);
}

}  // namespace spool::cpu
