// Matrix products on quantised weights. These always come in panels of 16 columns, padded with
// anything, and the argument gives N. Within a panel, each column has a few bytes of
// successive weights, which one lane of a vector takes apart.
#include "primitives/map.hpp"
#include "primitives/matmul.hpp"

namespace spool::primitives {
namespace {

Axis columns_of(const Infer& op, Infer::AxisOf panels) {
  const Axis columns = op.argument_axes(0, 1)[0];
  op.expect_size(panels, (columns.size + (kPanel - 1)) / kPanel);
  return columns;
}

/// i16[..., M, K] by i8 or u8 [..., panel, ceil(K / 2), 16, 2], where the leading axes broadcast.
/// Gives i32, which wraps.
Types infer_matmul_integer(const Infer& op) {
  op.expect_inputs(2, Infer::kAny);
  op.expect_arguments(1);
  op.expect_dtype(0, DType::kI16);
  if (op[1].dtype != DType::kU8) op.expect_dtype(1, DType::kI8);
  op.expect_rank(0, 2, kMaxRank);
  op.expect_rank(1, 4, kMaxRank);
  op.expect_size({1, -3}, (op[0].size(-1) + 1) / 2);
  op.expect_size({1, -2}, kPanel);
  op.expect_size({1, -1}, 2);

  Types stacks{op[0], op[1]};
  stacks[1].axes.resize(op[1].rank() - 2);
  Type product{DType::kI32, Infer{op.attributes, stacks, {}, op.input_name}.broadcast(0, 2, 2)};
  product.axes.push_back(op[{0, -2}]);
  product.axes.push_back(columns_of(op, {1, -4}));
  return infer_epilogue(op, product, 2);
}

void run_matmul_integer(const Launch& launch) {
  const Shape& shape = launch.results[0].shape();
  const std::int64_t depth = launch.inputs[0].shape().back();
  const TensorRef a = launch.inputs[0].broadcast_to(with_last(shape, depth));
  const TensorRef& panels = launch.inputs[1];
  const View stack =
      panels.view.axes(0, panels.rank() - 4).broadcast_to(part(shape, 0, shape.size() - 2));
  View matrix = panels.view.axes(panels.rank() - 4, panels.rank());

  store_product(launch, 2, [&](const Shape& position) {
    const std::int64_t column = position.back();
    matrix.offset = stack.at(position);
    std::uint32_t total = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      const Scalar weight = load(panels.dtype, panels.data,
                                 matrix.at({column / kPanel, k / 2, column % kPanel, k % 2}));
      total +=
          static_cast<std::uint32_t>(a.get(with_last(position, k)).integer() * weight.integer());
    }
    return Scalar::of_integer(DType::kI32, total);
  });
}

/// (a [..., M, K], numbers u8[panel, block, word, 16, 4], scales [panel, block, 16], zero points,
/// which broadcast to the scales). A weight is (number - zero point) * scale. The numbers have
/// "bits" bits each, the first in the low bits of the first byte, and a column has just K of them.
Types infer_matmul_blocks(const Infer& op) {
  op.expect_inputs(4, Infer::kAny);
  op.expect_arguments(1);
  op.expect_floats(1);
  const std::int64_t bits = op.attributes.integer("bits");
  if (bits != 2 && bits != 4 && bits != 8) fail("a weight has 2, 4 or 8 bits, not {}", bits);
  op.expect_rank(0, 2, kMaxRank);
  op.expect_dtype(1, DType::kU8);
  op.expect_rank(1, 5);
  op.expect_size({1, 3}, kPanel);
  op.expect_size({1, 4}, 4);
  op.expect_size({0, -1}, op[1].size(1) * op[1].size(2) * (32 / bits));
  op.expect_dtype(2, op[0].dtype);
  op.expect_sizes(2, std::array{op[{1, 0}], op[{1, 1}], op[{1, 3}]});
  op.expect_dtype(3, op[0].dtype);
  op.expect_broadcasts_to(3, op[2].axes);

  Type product = op[0];
  product.axes.back() = columns_of(op, {1, 0});
  return infer_epilogue(op, product, 4);
}

void run_matmul_blocks(const Launch& launch) {
  const TensorRef& a = launch.inputs[0];
  const TensorRef& numbers = launch.inputs[1];
  const TensorRef& scales = launch.inputs[2];
  const TensorRef zero_points = launch.inputs[3].broadcast_to(scales.shape());
  const std::int64_t bits = launch.attributes.integer("bits");
  const std::int64_t words = numbers.size(2);

  store_product(launch, 4, [&](const Shape& position) {
    const std::int64_t panel = position.back() / kPanel;
    const std::int64_t lane = position.back() % kPanel;
    double total = 0;
    for (std::int64_t k = 0; k < a.shape().back(); ++k) {
      const std::int64_t bit = k * bits;
      const Shape block{panel, bit / 32 / words, lane};
      const Scalar byte = numbers.get({panel, block[1], bit / 32 % words, lane, bit / 8 % 4});
      const auto number = static_cast<double>(byte.integer() >> bit % 8 & ((1 << bits) - 1));
      total +=
          a.real(with_last(position, k)) * (number - zero_points.real(block)) * scales.real(block);
    }
    return Scalar::of(a.dtype, total);
  });
}

}  // namespace

const Primitive kMatmulInteger{"matmul_integer", "epilogue", infer_matmul_integer,
                               run_matmul_integer};
const Primitive kMatmulBlocks{"matmul_blocks", "bits epilogue", infer_matmul_blocks,
                              run_matmul_blocks};

}  // namespace spool::primitives
