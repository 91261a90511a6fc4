// Planning the products on quantised weights.
#include "primitives/quantized.hpp"

#include "devices/cpu/product.hpp"
#include "devices/cpu/row_blocks.hpp"
#include "devices/cpu/simd/quantized.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

/// The columns after which an epilogue runs: a tile of one row, which it can change in place.
constexpr std::int64_t kStripColumns = kTile;

/// The first input, whose leading axes are stretched to the result's.
struct LeftOperand {
  explicit LeftOperand(const Planning& p) {
    const View a = p.view(0);
    const Shape& result = p.result().shape;
    const std::size_t first_term = a.rank() - primitives::depth_axes(p.attributes());
    starts = a.axes(0, first_term).broadcast_to(part(result, 0, result.size() - 1));
    terms = a.axes(first_term, a.rank());
  }

  View starts;
  View terms;
};

simd::Code code_of(const Planning& p) {
  using enum simd::Code;
  if (primitives::has_halves(p.attributes())) return p.slot(1).dtype == DType::kF16 ? kF16 : kBF16;
  if (p.attributes().flag("e2m1")) return kE2m1;
  const std::int64_t bits = p.attributes().integer("bits");
  return bits == 2 ? kU2 : (bits == 4 ? kU4 : kU8);
}

/// Makes the weights of a `matmul_blocks` dense, and describes them.
simd::BlockWeights plan_weights(Planning& p) {
  const simd::Code code = code_of(p);
  p.make_dense(1);
  const Shape shape = p.shape(1);
  if (primitives::has_halves(p.attributes())) return {code, DType::kF32, true, 1, shape[1]};
  p.make_dense(2);
  const bool has_one_zero = p.view(3).count() == 1;
  if (!has_one_zero) {
    SlotView& zeros = p.step.launch.inputs[3];
    zeros.view = zeros.view.broadcast_to(p.shape(2));
    p.make_dense(3);
  }
  return {code, p.slot(2).dtype, has_one_zero, shape[1], shape[2] * 32 / bits_of(code)};
}

simd::BlockWeights located(simd::BlockWeights weights, const Buffers& buffers) {
  weights.numbers = buffers.input<std::uint8_t>(1);
  if (bits_of(weights.code) == 16) return weights;
  weights.scales = buffers.input<std::uint8_t>(2);
  weights.zeros = buffers.input(3);
  return weights;
}

Body direct_body(const Planning& p, const simd::BlockWeights& form,
                 const simd::DirectKernels& kernels, const Epilogue& epilogue) {
  const LeftOperand left(p);
  const std::int64_t depth = form.depth();
  const std::int64_t width = p.result().shape.back();
  const StridedRows a(left.starts, left.terms, depth);
  const RowBlocks blocks(p.engine.pool, {.layers = 1,
                                         .rows = left.starts.count(),
                                         .columns = width,
                                         .row_bytes = 2 * depth,
                                         .column_bytes = depth});
  return [=](const Buffers& buffers) {
    const simd::BlockWeights weights = located(form, buffers);
    const simd::Finish finish = epilogue.finish(buffers);
    blocks.run([&](std::int64_t /*layer*/, Range rows, Range columns) {
      thread_local ThreadScratch gathered;
      thread_local ThreadScratch scratch;
      const void* prepared =
          kernels.prepare(weights, a.dense(buffers.input(0), rows, gathered), rows.size(),
                          scratch.get(rows.size() * (depth + form.blocks)));
      for (std::int64_t column = columns.begin; column < columns.end; column += kStripColumns) {
        const Range own{column, std::min(columns.end, column + kStripColumns)};
        const std::int64_t corner = rows.begin * width + column;
        kernels.multiply({prepared, rows.size(), weights.after(column), own.size(),
                          buffers.result(0) + corner, width, finish.at(column, corner)});
        epilogue.run_rest(buffers, {rows, own});
      }
    });
  };
}

/// The product of f32, on panels that are unpacked as it goes.
Body unpacking_body(const Planning& p, const simd::BlockWeights& form, const Epilogue& epilogue) {
  const auto unpack = [form, unpack_panel = p.engine.simd.quantized.unpack](
                          const Buffers& buffers, float* panels, Range terms, Range columns) {
    const simd::BlockWeights weights = located(form, buffers);
    for (std::int64_t column = columns.begin; column < columns.end; column += kPanel) {
      unpack_panel(weights.after(column), terms.begin, terms.end,
                   panels + (column - columns.begin) * terms.size());
    }
  };
  const LeftOperand left(p);
  const View terms = left.terms.merged().as_matrices();
  return product_body(p.engine,
                      {.rows = left.starts,
                       .segments = terms.axes(0, terms.rank() - 1),
                       .run = terms.sizes.back(),
                       .step = terms.strides.back(),
                       .columns = p.result().shape.back(),
                       .unpack = unpack},
                      epilogue);
}

}  // namespace

Body plan_matmul_integer(Planning& p) {
  const std::optional<Epilogue> epilogue = Epilogue::plan_after(p, DType::kI32, 3);
  if (!epilogue) return {};
  p.make_dense(1);
  const LeftOperand left(p);
  const Shape shape = p.result().shape;
  const View b = p.view(1);
  const View b_stack = b.axes(0, b.rank() - 4).broadcast_to(part(shape, 0, shape.size() - 2));
  // While B is the same for all of them, the matrices of A are one tall matrix.
  std::size_t stacked = b_stack.rank();
  while (stacked > 0 && (b_stack.strides[stacked - 1] == 0 || b_stack.sizes[stacked - 1] == 1))
    --stacked;
  const View a_layers = left.starts.axes(0, stacked);
  const View b_layers = b_stack.axes(0, stacked);
  const View starts = left.starts.axes(stacked, left.starts.rank());

  const std::int64_t depth = round_up(left.terms.count(), primitives::kWordBytes);
  const std::int64_t height = starts.count();
  const std::int64_t width = shape.back();
  const StridedRows a(starts, left.terms, depth);
  const RowBlocks blocks(p.engine.pool, {.layers = a_layers.count(),
                                         .rows = height,
                                         .columns = width,
                                         .row_bytes = 2 * depth,
                                         .column_bytes = depth});
  const bool is_signed = p.slot(0).dtype == DType::kI8;
  return [=, kernels = p.engine.simd.quantized.integers](const Buffers& buffers) {
    blocks.run([&](std::int64_t layer, Range rows, Range columns) {
      thread_local ThreadScratch gathered;
      thread_local ThreadScratch scratch;
      const Shape position = position_at(layer, a_layers.sizes);
      const std::uint8_t zero = *buffers.input<std::uint8_t>(2);
      const std::uint8_t* bytes =
          a.dense(buffers.input<std::uint8_t>(0) + a_layers.at(position), rows, gathered, zero);
      const simd::ByteRows prepared =
          kernels.prepare({bytes, rows.size(), depth, is_signed, zero},
                          scratch.get<std::uint8_t>(2 * rows.size() * depth));
      const std::int8_t* panels = buffers.input<std::int8_t>(1) + b_layers.at(position);
      const Range own_rows{layer * height + rows.begin, layer * height + rows.end};
      for (std::int64_t column = columns.begin; column < columns.end; column += kStripColumns) {
        const Range own{column, std::min(columns.end, column + kStripColumns)};
        kernels.multiply({prepared, panels + column * depth, own.size(),
                          buffers.result<std::int32_t>(0) + own_rows.begin * width + column,
                          width});
        epilogue->run_rest(buffers, {own_rows, own});
      }
    });
  };
}

Body plan_matmul_blocks(Planning& p) {
  const std::optional<Epilogue> epilogue =
      Epilogue::plan(p, primitives::has_halves(p.attributes()) ? 2 : 4);
  if (!epilogue) return {};
  const simd::BlockWeights form = plan_weights(p);
  const simd::DirectKernels* direct =
      p.engine.simd.quantized.find_direct(form, p.attributes().flag("may_round"));
  const std::int64_t rows = element_count(p.result().shape) / p.result().shape.back();
  return direct != nullptr && rows <= direct->most_rows ? direct_body(p, form, *direct, *epilogue)
                                                        : unpacking_body(p, form, *epilogue);
}

}  // namespace spool::cpu
