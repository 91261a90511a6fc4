// Matrix products on quantised weights. These always come in panels of 16 columns, padded with
// anything, and the argument gives N. Within a panel, each column has a few bytes of
// successive weights, which one lane of a vector takes apart.
#include "primitives/product.hpp"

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
  if (launch.results[0].view.count() == 0) return;
  const TensorRef& panels = launch.inputs[1];
  const std::size_t stack_rank = panels.rank() - 4;
  const View stack = panels.view.axes(0, stack_rank);
  const Shape matrix{launch.inputs[0].shape().back(), launch.results[0].shape().back()};
  const std::int64_t* strides = panels.view.strides.data() + stack_rank;

  const auto weight = [&](const Shape& position) {
    const std::int64_t k = position[stack_rank];
    const std::int64_t column = position.back();
    const std::int64_t place = stack.at(position) + column / kPanel * strides[0] +
                               k / 2 * strides[1] + column % kPanel * strides[2] +
                               k % 2 * strides[3];
    return widen<std::uint32_t>(load(panels.dtype, panels.data, place));
  };
  store_matrix_product<std::uint32_t>(launch, {append(stack.sizes, matrix), weight}, DType::kI32);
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
  if (launch.results[0].view.count() == 0) return;
  const Widened<double> a(launch.inputs[0]);
  const TensorRef& numbers = launch.inputs[1];
  const std::int64_t bits = launch.attributes.integer("bits");
  const std::int64_t words = numbers.size(2);
  const std::int64_t block_size = words * 32 / bits;
  const std::int64_t columns = launch.results[0].shape().back();

  const auto by_block = [&](const TensorRef& panels) {
    return Widened<double>({numbers.size(1), columns}, [&](const Shape& at) {
      return panels.real({at[1] / kPanel, at[0], at[1] % kPanel});
    });
  };
  const Widened<double> scales = by_block(launch.inputs[2]);
  const Widened<double> zeros = by_block(launch.inputs[3].broadcast_to(launch.inputs[2].shape()));
  const Widened<double> centred({a.shape().back(), columns}, [&](const Shape& at) {
    const std::int64_t bit = at[0] * bits;
    const std::int64_t block = at[0] / block_size;
    const Scalar byte =
        numbers.get({at[1] / kPanel, block, bit / 32 % words, at[1] % kPanel, bit / 8 % 4});
    const auto number = static_cast<double>(byte.integer() >> bit % 8 & ((1 << bits) - 1));
    return number - *zeros.from({block, at[1]});
  });

  const auto add_row = [&](const Shape& first, std::span<double> sums) {
    for (std::int64_t k = 0; k < a.shape().back(); ++k) {
      const double element = a.from(first)[k];
      const double* row = centred.from({k, 0});
      const double* scale = scales.from({k / block_size, 0});
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += element * row[i] * scale[i];
    }
  };
  store_rows<double>(launch, 4, launch.inputs[0].dtype, add_row);
}

}  // namespace

const Primitive kMatmulInteger{"matmul_integer", "epilogue", infer_matmul_integer,
                               run_matmul_integer};
const Primitive kMatmulBlocks{"matmul_blocks", "bits epilogue", infer_matmul_blocks,
                              run_matmul_blocks};

}  // namespace spool::primitives
