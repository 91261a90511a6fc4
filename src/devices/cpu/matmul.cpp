#include "primitives/matmul.hpp"
#include "devices/cpu/product.hpp"
#include "devices/cpu/simd/products.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

Product product_of(Planning& p) {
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
    product.recurring_floats = p.recurring_floats(1);
    return product;
  }

  const View b = p.view(1).broadcast_to(with(shape, row_axis, depth));
  product.b_row = b.strides[row_axis];
  product.b_column = b.strides.back();
  std::size_t stacked = row_axis;
  while (stacked > 0 && b.strides[stacked - 1] == 0) --stacked;
  product.rows = a.axes(stacked, row_axis + 1);
  product.a_stack = a.axes(0, stacked);
  product.b_stack = b.axes(0, stacked);
  product.may_cut_sums = product.step > 1;
  return product;
}

/// Whether each B meets one dense row, and can be read in place.
bool has_lone_rows(const Product& product) {
  return !product.is_packed && product.rows.count() == 1 && product.step == 1 &&
         (product.b_row == 1 || product.b_column == 1);
}

Body lone_rows_body(const Engine& engine, const Product& product, const Epilogue& epilogue) {
  const std::int64_t strips = ceil_div(product.columns, kPanel);
  const std::int64_t all = product.a_stack.count() * strips;
  const std::int64_t tasks =
      std::min(all, engine.pool.tasks_for(static_cast<double>(all * kPanel * product.run), 1));
  return [=, &engine](const Buffers& buffers) {
    engine.pool.run(tasks, [&](std::int64_t task) {
      const Range pieces = Range{0, all}.part(task, tasks);
      for (std::int64_t layer = pieces.begin / strips; layer * strips < pieces.end; ++layer) {
        const Range columns{std::max<std::int64_t>(0, pieces.begin - layer * strips) * kPanel,
                            std::min(product.columns, (pieces.end - layer * strips) * kPanel)};
        const Shape position = position_at(layer, product.a_stack.sizes);
        const float* a = buffers.input(0) + product.a_stack.at(position);
        const float* b =
            buffers.input(1) + product.b_stack.at(position) + columns.begin * product.b_column;
        float* c = buffers.result(0) + layer * product.columns + columns.begin;
        if (product.b_row == 1) {
          engine.simd.products.dot_rows(c, a, b, product.b_column, columns.size(), product.run);
        } else {
          engine.simd.products.blend_rows(c, a, b, product.b_row, product.run, columns.size());
        }
        epilogue.run_rest(buffers, {{layer, layer + 1}, columns});
      }
    });
  };
}

}  // namespace

Body plan_matmul(Planning& p) {
  const Product product = product_of(p);
  if (p.slot(0).dtype != DType::kF32) return plain_product_body(p, product);
  const bool is_lone = has_lone_rows(product);
  const std::optional<Epilogue> epilogue =
      is_lone ? Epilogue::plan_after(p, DType::kF32) : Epilogue::plan(p);
  if (!epilogue) return {};
  return (is_lone ? lone_rows_body : product_body)(p.engine, product, *epilogue);
}

}  // namespace spool::cpu
