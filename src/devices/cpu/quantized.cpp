// Planning the products on quantised weights.
#include <numeric>

#include "devices/cpu/product.hpp"
#include "devices/cpu/simd/quantized.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

/// What a block of rows of i16 may take of the second cache, in elements.
constexpr std::int64_t kCached = 64 * 1024;
/// The columns after which an epilogue runs: a tile of one row, which it can change in place.
constexpr std::int64_t kColumns = kTile;
/// Up to this many rows, each takes the weights apart for itself.
constexpr std::int64_t kFewRows = 2;

/// Inputs 1 to 3 of a `matmul_blocks`.
class BlockWeights {
 public:
  explicit BlockWeights(Planning& p)
      : blocks(p.shape(1)[1]), words_(p.shape(1)[2]), has_one_zero_(p.view(3).count() == 1) {
    p.make_dense(1);
    p.make_dense(2);
    if (has_one_zero_) return;
    SlotView& zeros = p.step.launch.inputs[3];
    zeros.view = zeros.view.broadcast_to(p.shape(2));
    p.make_dense(3);
  }

  simd::BlockPanel panel(const Buffers& buffers, std::int64_t column) const {
    return {buffers.input<std::uint8_t>(1) + column * blocks * words_ * 4,
            buffers.input(2) + column * blocks,
            buffers.input(3) + (has_one_zero_ ? 0 : column * blocks), has_one_zero_, words_};
  }

  std::int64_t blocks;

 private:
  std::int64_t words_;
  bool has_one_zero_;
};

Body plan_few_rows(Planning& p, const BlockWeights& weights, simd::BlockKernels kernels,
                   const Epilogue& epilogue) {
  p.make_dense(0);
  const std::int64_t depth = p.shape(0).back();
  const std::int64_t rows = p.view(0).count() / depth;
  const std::int64_t columns = p.result().shape.back();
  p.step.scratch_bytes = static_cast<std::size_t>(rows * weights.blocks) * sizeof(float);
  return [=, &pool = p.engine.pool](const Buffers& buffers) {
    const float* a = buffers.input(0);
    auto* const sums = static_cast<float*>(buffers.scratch);
    for (std::int64_t i = 0, size = depth / weights.blocks; i < rows * weights.blocks; ++i) {
      sums[i] = std::reduce(a + i * size, a + (i + 1) * size);
    }
    pool.split(ceil_div(columns, kPanel), rows * depth * kPanel / 2, [&](Range panels) {
      const Range own{panels.begin * kPanel, std::min(columns, panels.end * kPanel)};
      for (std::int64_t column = own.begin; column < own.end; column += kPanel) {
        for (std::int64_t row = 0; row < rows; ++row) {
          std::array<float, kPanel> results;  // NOLINT(*-member-init)
          kernels.multiply_row(weights.panel(buffers, column), a + row * depth,
                               sums + row * weights.blocks, weights.blocks, results.data());
          std::copy_n(results.begin(), std::min(kPanel, columns - column),
                      buffers.result(0) + row * columns + column);
        }
      }
      epilogue.run_rest(buffers, {{0, rows}, own});
    });
  };
}

}  // namespace

Body plan_matmul_integer(Planning& p) {
  const std::optional<Epilogue> epilogue = Epilogue::plan_after(p, DType::kI32);
  if (!epilogue) return {};
  const std::int64_t depth = round_up<std::int64_t>(p.shape(0).back(), 2);
  p.pad(0, Shape::filled(p.shape(0).size(), 0), with_last(p.shape(0), depth));
  p.make_dense(1);

  const Shape shape = p.result().shape;
  const std::int64_t columns = shape.back();
  const auto stack_of = [&](std::size_t input, std::size_t matrix_axes) {
    const View all = p.view(input);
    return all.axes(0, all.rank() - matrix_axes).broadcast_to(part(shape, 0, shape.size() - 2));
  };
  // If B is the same for all of them, the matrices of A are one tall matrix.
  const bool is_shared = element_count(part(p.shape(1), 0, p.shape(1).size() - 4)) == 1;
  const View a_stack = is_shared ? View() : stack_of(0, 2);
  const View b_stack = is_shared ? View() : stack_of(1, 4);
  const std::int64_t rows = element_count(shape) / columns / a_stack.count();

  // Pieces are numbered by layer, block of rows and panel, and a task takes a run of them.
  const std::int64_t panels = ceil_div(columns, kPanel);
  const std::int64_t row_blocks = ceil_div(rows, std::clamp<std::int64_t>(kCached / depth, 12, 96));
  const bool is_signed = p.slot(1).dtype == DType::kI8;
  return [=, &engine = p.engine](const Buffers& buffers) {
    const std::int64_t cost = depth * kPanel * std::max<std::int64_t>(2, rows / row_blocks) / 8;
    engine.pool.split(a_stack.count() * row_blocks * panels, cost, [&](Range pieces) {
      for (std::int64_t piece = pieces.begin; piece < pieces.end;) {
        const std::int64_t layer = piece / panels / row_blocks;
        const Shape position = position_at(layer, a_stack.sizes);
        const Range own = Range{0, rows}.part(piece / panels % row_blocks, row_blocks);
        const std::int64_t top = layer * rows + own.begin;
        const std::int64_t column = piece % panels * kPanel;
        const std::int64_t width =
            std::min({kColumns, columns - column, (pieces.end - piece) * kPanel});
        engine.simd.quantized.multiply_integers(
            {.a = buffers.input<std::int16_t>(0) + a_stack.at(position) + own.begin * depth,
             .rows = own.size(),
             .depth = depth,
             .panels = buffers.input<std::uint8_t>(1) + b_stack.at(position) + column * depth,
             .is_signed = is_signed,
             .columns = width,
             .c = buffers.result<std::int32_t>(0) + top * columns + column,
             .c_stride = columns});
        epilogue->run_rest(buffers, {{top, top + own.size()}, {column, column + width}});
        piece += ceil_div(width, kPanel);
      }
    });
  };
}

Body plan_matmul_blocks(Planning& p) {
  constexpr std::size_t kOperands = 4;
  const View a = p.view(0);
  const View rows = a.axes(0, a.rank() - 1);
  const bool is_few = rows.count() <= kFewRows;
  const std::optional<Epilogue> epilogue =
      is_few ? Epilogue::plan_after(p, DType::kF32, kOperands) : Epilogue::plan(p, kOperands);
  if (!epilogue) return {};
  const BlockWeights weights(p);
  const std::int64_t bits = p.attributes().integer("bits");
  const simd::BlockKernels kernels =
      p.engine.simd.quantized.blocks[static_cast<std::size_t>(bits / 4)];
  if (is_few) return plan_few_rows(p, weights, kernels, *epilogue);

  const auto unpack = [=](const Buffers& buffers, float* panels, Range terms, Range columns) {
    for (std::int64_t column = columns.begin; column < columns.end; column += kPanel) {
      kernels.unpack(weights.panel(buffers, column), terms.begin * bits / 32, terms.end * bits / 32,
                     panels + (column - columns.begin) * terms.size());
    }
  };
  return product_body(p.engine,
                      {.rows = rows,
                       .segments = {},
                       .run = a.sizes.back(),
                       .step = a.strides.back(),
                       .columns = p.result().shape.back(),
                       .unpack = unpack},
                      *epilogue);
}

}  // namespace spool::cpu
