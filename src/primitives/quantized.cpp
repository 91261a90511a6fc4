// Matrix products on quantised weights. These always come in panels of 16 columns, padded with
// anything, and the argument gives N. Within a panel, each column has a few bytes of
// successive weights, which one lane of a vector takes apart.
#include "primitives/quantized.hpp"

#include "primitives/product.hpp"

namespace spool::primitives {
namespace {

Axis columns_of(const Infer& op, Infer::AxisOf panels) {
  const Axis columns = op.argument_axes(0, 1)[0];
  op.expect_size(panels, (columns.size + (kPanel - 1)) / kPanel);
  return columns;
}

/// The first input as [..., M, K].
Type left_matrices(const Infer& op) {
  const std::size_t axes = depth_axes(op.attributes);
  if (axes < 1 || axes >= kMaxRank)
    fail("it cannot sum over {} axes", op.attributes.integer("depth_axes"));
  op.expect_rank(0, axes + 1, kMaxRank);
  Type left = op[0];
  const Sizes sizes = left.sizes();
  left.axes.resize(left.rank() - axes);
  left.axes.push_back({product(std::span(sizes).last(axes))});
  return left;
}

/// The rows of the first input, stretched to those of the result.
template <class Sum>
class LeftRows {
 public:
  explicit LeftRows(const Launch& launch) : elements_(launch.inputs[0]) {
    const Shape& own = launch.inputs[0].shape();
    const Shape& result = launch.results[0].shape();
    const Shape terms = part(own, own.size() - depth_axes(launch.attributes), own.size());
    elements_.broadcast_to(append(part(result, 0, result.size() - 1), terms));
    start_ = Shape::filled(terms.size() - 1, 0);
    depth_ = element_count(terms);
  }

  std::int64_t depth() const { return depth_; }
  /// The terms of the result's row that begins at this position.
  const Sum* of(const Shape& first) const {
    return depth_ > 0 ? elements_.from(append(first, start_)) : nullptr;
  }

 private:
  Widened<Sum> elements_;
  Shape start_;
  std::int64_t depth_ = 0;
};

/// (a i8 or u8 [..., M, K], b i8[..., panel, ceil(K / 4), 16, 4], a's zero point), where the
/// leading axes broadcast. Gives (a - zero point) b in i32, which wraps.
Types infer_matmul_integer(const Infer& op) {
  op.expect_inputs(3, Infer::kAny);
  op.expect_arguments(1);
  if (op[0].dtype != DType::kI8) op.expect_dtype(0, DType::kU8);
  op.expect_dtype(1, DType::kI8);
  op.expect_dtype(2, op[0].dtype);
  op.expect_rank(1, 4, kMaxRank);
  op.expect_rank(2, 0);
  Types stacks{left_matrices(op), op[1]};
  op.expect_size({1, -3}, (stacks[0].size(-1) + (kWordBytes - 1)) / kWordBytes);
  op.expect_size({1, -2}, kPanel);
  op.expect_size({1, -1}, kWordBytes);

  stacks[1].axes.resize(op[1].rank() - 2);
  Type product{DType::kI32, Infer{op.attributes, stacks, {}, op.input_name}.broadcast(0, 2, 2)};
  product.axes.push_back(stacks[0].axes[stacks[0].rank() - 2]);
  product.axes.push_back(columns_of(op, {1, -4}));
  return infer_epilogue(op, product, 3);
}

void run_matmul_integer(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  const Shape& shape = launch.results[0].shape();
  const LeftRows<std::uint32_t> a(launch);
  const auto zero = widen<std::uint32_t>(launch.inputs[2].get({}));
  const TensorRef& panels = launch.inputs[1];
  const std::size_t stack_rank = panels.rank() - 4;

  Widened<std::uint32_t> b(
      append(part(panels.shape(), 0, stack_rank), Shape{a.depth(), shape.back()}),
      [&](const Shape& at) {
        const std::int64_t k = at[stack_rank];
        const Shape within{at.back() / kPanel, k / kWordBytes, at.back() % kPanel, k % kWordBytes};
        return widen<std::uint32_t>(panels.get(append(part(at, 0, stack_rank), within)));
      });
  const std::size_t row_axis = shape.size() - 2;
  b.broadcast_to(with(shape, row_axis, a.depth()));
  const auto add_row = [&](const Shape& first, std::span<std::uint32_t> sums) {
    const std::uint32_t* row = a.of(first);
    for (std::int64_t k = 0; k < a.depth(); ++k)
      add_scaled(sums, row[k] - zero, b.from(with(first, row_axis, k)));
  };
  store_rows<std::uint32_t>(launch, 3, DType::kI32, add_row);
}

/// Inputs 1 to 3: numbers u8[panel, block, word, 16, 4], scales [panel, block, 16], and zero
/// points, which broadcast to the scales. A weight is (number - zero point) * scale. The numbers
/// have "bits" bits each, the first in the low bits of the first byte.
void expect_blocks(const Infer& op, const Size& depth, std::int64_t bits) {
  op.expect_inputs(4, Infer::kAny);
  op.expect_dtype(1, DType::kU8);
  op.expect_rank(1, 5);
  op.expect_size({1, 3}, kPanel);
  op.expect_size({1, 4}, kWordBytes);
  const Size held = op[1].size(1) * op[1].size(2) * (32 / bits);
  if (surely_less(held, depth))
    fail("a column of {} has {} weights, for {} terms", op.describe(1), held, depth);
  const bool is_narrow = op[2].dtype == DType::kF16 || op[2].dtype == DType::kF8E8M0;
  if (op[0].dtype != DType::kF32 || !is_narrow) op.expect_dtype(2, op[0].dtype);
  op.expect_sizes(2, std::array{op[{1, 0}], op[{1, 1}], op[{1, 3}]});
  op.expect_dtype(3, op[0].dtype);
  op.expect_broadcasts_to(3, op[2].axes);
}

/// Input 1: f16 or bf16 [panel, K, 16].
void expect_halves(const Infer& op, const Size& depth) {
  op.expect_dtype(0, DType::kF32);
  if (op[1].dtype != DType::kBF16) op.expect_dtype(1, DType::kF16);
  op.expect_rank(1, 3);
  op.expect_size({1, 1}, depth);
  op.expect_size({1, 2}, kPanel);
}

/// Floats [..., M, K] by one matrix in either of those forms.
Types infer_matmul_blocks(const Infer& op) {
  op.expect_inputs(2, Infer::kAny);
  op.expect_arguments(1);
  op.expect_floats(1);
  const std::int64_t bits = op.attributes.integer("bits");
  if (bits != 2 && bits != 4 && bits != 8 && bits != 16)
    fail("a weight has 2, 4, 8 or 16 bits, not {}", bits);
  if (op.attributes.flag("e2m1") && bits != 4) fail("e2m1 has 4 bits, not {}", bits);
  if (op.attributes.flag("may_round") && bits == 16) fail("it has no blocks to round");

  Type product = left_matrices(op);
  const bool are_halves = has_halves(op.attributes);
  are_halves ? expect_halves(op, product.size(-1)) : expect_blocks(op, product.size(-1), bits);
  product.axes.back() = columns_of(op, {1, 0});
  return infer_epilogue(op, product, are_halves ? 2 : 4);
}

/// Element (k, column) of the matrix that the weights stand for.
double weight_at(const Launch& launch, std::int64_t bits, bool is_e2m1, const Shape& at) {
  const TensorRef& numbers = launch.inputs[1];
  const std::int64_t panel = at[1] / kPanel;
  const std::int64_t lane = at[1] % kPanel;
  if (bits == 16) return numbers.real({panel, at[0], lane});

  const std::int64_t bit = at[0] * bits;
  const std::int64_t block = bit / 32 / numbers.size(2);
  const Scalar byte = numbers.get({panel, block, bit / 32 % numbers.size(2), lane, bit / 8 % 4});
  const auto code = static_cast<std::size_t>(byte.integer() >> bit % 8 & ((1 << bits) - 1));
  const double number = is_e2m1 ? kE2m1[code] : static_cast<double>(code);
  const TensorRef& scales = launch.inputs[2];
  const Shape own{panel, block, lane};
  return (number - launch.inputs[3].broadcast_to(scales.shape()).real(own)) * scales.real(own);
}

void run_matmul_blocks(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  const LeftRows<double> a(launch);
  const std::int64_t bits = launch.attributes.integer("bits");
  const bool is_e2m1 = launch.attributes.flag("e2m1");
  const Widened<double> b({a.depth(), launch.results[0].shape().back()},
                          [&](const Shape& at) { return weight_at(launch, bits, is_e2m1, at); });
  const auto add_row = [&](const Shape& first, std::span<double> sums) {
    const double* row = a.of(first);
    for (std::int64_t k = 0; k < a.depth(); ++k) add_scaled(sums, row[k], b.from({k, 0}));
  };
  store_rows<double>(launch, has_halves(launch.attributes) ? 2 : 4, launch.inputs[0].dtype,
                     add_row);
}

}  // namespace

const Primitive kMatmulInteger{"matmul_integer", "depth_axes epilogue", infer_matmul_integer,
                               run_matmul_integer};
const Primitive kMatmulBlocks{"matmul_blocks", "bits depth_axes e2m1 epilogue may_round",
                              infer_matmul_blocks, run_matmul_blocks};

}  // namespace spool::primitives
