#include "ops/integer_matmul.hpp"

#include <algorithm>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "primitives/matmul.hpp"

namespace spool::ops {
namespace {

using primitives::kPanel;

/// An axis as two, of which the second has `size` elements. Zeros fill the last run.
Value split_axis(const Value& x, std::size_t axis, std::int64_t size) {
  Sizes sizes = x.sizes();
  const Size runs = (sizes[axis] + (size - 1)) / size;
  sizes[axis] = runs * size;
  const Value padded = spread(x, Sizes(x.rank(), 0), Ints(x.rank(), 1), sizes);
  sizes[axis] = size;
  sizes.insert(sizes.begin() + static_cast<std::ptrdiff_t>(axis), runs);
  return reshape(padded, sizes);
}

/// Whether a zero point is given, and is not known to be 0.
bool shifts(const Value& zero) {
  if (!zero || !zero.node().is_literal()) return static_cast<bool>(zero);
  const Tensor& held = zero.node().tensor;
  for (std::int64_t i = 0; i < held.count(); ++i) {
    if (load(held.dtype(), held.bytes(), i) != Scalar()) return true;
  }
  return false;
}

void check_quantized(const Value& x, const Value& zero) {
  if (x.dtype() != DType::kI8 && x.dtype() != DType::kU8)
    fail("it takes i8 or u8, not {}", x.dtype());
  if (x.rank() == 0) fail("an operand has no axes");
  if (zero && zero.dtype() != x.dtype()) {
    fail("the zero point of {} cannot be {}", x.type(), zero.type());
  }
}

/// From [..., K, N] to [..., panel, pair, 16, 2].
Value in_pairs(const Value& b) {
  const Value split = split_axis(split_axis(b, b.rank() - 1, kPanel), b.rank() - 2, 2);
  return move_axis(move_axis(split, -3, -1), -3, -4);
}

/// From [N, blocks] to [panel, block, 16].
Value in_panels(const Value& x) { return move_axis(split_axis(x, 0, kPanel), 1, -1); }

/// x without its axis of panels, whose columns are on its last one.
Value out_of_panels(const Value& x, std::int64_t panels, const Size& columns) {
  return narrow(merge(move_axis(x, panels, -2), {-2, -1}), -1, 0, columns);
}

/// x, through which nothing is folded. A gradient needs the weights as floats, and makes them at
/// each step: stored, they would undo what quantising saves.
Value unfolded(const Value& x) {
  static const Op kUnfolded{
      .name = "unfolded",
      .view = [](const Node&, const SymbolicView& from) { return std::optional(from); },
      .grad = [](const Backward& b) { return Values{b.dy()}; }};
  return make_typed(kUnfolded, {x}, {}, {x.type()})[0];
}

/// The gradients of the operands of a product of floats.
Values grad_of_product(const Value& left, const Value& right, const Value& dy) {
  const Value product = make(kMatmul, {left, right});
  return kMatmul.grad({product.node(), {dy}, {true, true}});
}

Values grad_of_matmul_integer(const Backward& b) {
  const Value pairs = out_of_panels(move_axis(unfolded(b.input(1)), -1, -2), -4, b.dy().size(-1));
  const Value right = narrow(merge(pairs, {-3, -2}), -2, 0, b.input(0).size(-1));
  const Values d = grad_of_product(cast(b.input(0), DType::kF32), cast(right, DType::kF32), b.dy());
  return {d[0], in_pairs(d[1])};
}

Values grad_of_matmul_blocks(const Backward& b) {
  const std::int64_t bits = b.node.attributes.integer("bits");
  const Size& columns = b.dy().size(-1);
  const auto per_block = [&](const Value& x) {
    return x.rank() == 0 ? x : expand_dims(out_of_panels(x, 0, columns), 1);
  };
  // From [block, word, 4, N] to [block, weight, N].
  const Value bytes = out_of_panels(move_axis(unfolded(b.input(1)), -1, -2), 0, columns);
  const Value shifts = expand_dims(indices_up_to(8 / bits, DType::kU8) * bits, 1);
  const Value numbers = bitwise_and(right_shift(expand_dims(bytes, -2), shifts), (1 << bits) - 1);
  const Value steps = merge(cast(numbers, b.dy().dtype()), {1, 2, 3}) - per_block(b.input(3));
  const Value scales = per_block(b.input(2));

  const Values d = grad_of_product(b.input(0), merge(steps * scales, {0, 1}), b.dy());
  const auto through = [&](const Value& factor) {
    return in_panels(transpose_matrices(sum(reshape(d[1], steps.sizes()) * factor, 1)));
  };
  return {d[0], {}, through(steps), through(-scales)};
}

}  // namespace

const Op kMatmulInteger{.name = "matmul_integer",
                        .primitive = &primitives::kMatmulInteger,
                        .grad = grad_of_matmul_integer};
const Op kMatmulBlocks{.name = "matmul_blocks",
                       .primitive = &primitives::kMatmulBlocks,
                       .grad = grad_of_matmul_blocks};

Value matmul_integer(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero) {
  SourceScope::check("matmul_integer", [&] {
    check_quantized(a, a_zero);
    check_quantized(b, b_zero);
  });
  if (b.rank() == 1) return squeeze(matmul_integer(a, expand_dims(b, {1}), a_zero, b_zero), {-1});
  if (a.rank() == 1) return squeeze(matmul_integer(expand_dims(a, {0}), b, a_zero, b_zero), {-2});

  Value rows =
      cast(require(a, {a.size(-1), b.size(-2), "the operands differ in depth"}), DType::kI16);
  if (shifts(a_zero)) {
    const Value per_row = a_zero.rank() == 1 ? expand_dims(a_zero, {1}) : a_zero;
    rows = rows - broadcast_to(cast(per_row, DType::kI16), a.sizes());
  }
  Value product =
      make(kMatmulInteger, {rows, named_after(in_pairs(b), b, form::kPacked)}, {}, {b.size(-1)});
  if (!shifts(b_zero)) return product;
  const Value per_column = broadcast_to(cast(b_zero, DType::kI32), product.sizes());
  return product - sum(cast(rows, DType::kI32), Ints{-1}, true) * per_column;
}

Value matmul_blocks(const Value& a, const Value& packed, const Value& scales,
                    const Value& zero_points, std::int64_t bits, std::int64_t block_size) {
  SourceScope::check("matmul_blocks", [&] {
    if (bits != 2 && bits != 4 && bits != 8) fail("a weight has 2, 4 or 8 bits, not {}", bits);
    if (block_size < 16 || block_size % 16 != 0) {
      fail("a block holds a multiple of 16 weights, not {}", block_size);
    }
    if (a.rank() == 0 || packed.rank() != 3 || packed.size(2) != block_size / 8 * bits) {
      fail("it cannot multiply {} by {}, in blocks of {} weights of {} bits", a.type(),
           packed.type(), block_size, bits);
    }
  });
  if (a.rank() == 1) {
    return squeeze(
        matmul_blocks(expand_dims(a, {0}), packed, scales, zero_points, bits, block_size), {0});
  }
  const Size& columns = packed.size(0);
  const Size& blocks = packed.size(1);
  const Value wide = widened(require(a, {(a.size(-1) + (block_size - 1)) / block_size, blocks,
                                         "the weights have another number of blocks"}));
  Sizes sizes = a.sizes();
  sizes.back() = blocks * block_size;
  const Value rows = spread(wide, Sizes(a.rank(), 0), Ints(a.rank(), 1), sizes);

  const auto per_block = [&](const Value& x) {
    return in_panels(reshape(cast(x, wide.dtype()), {columns, blocks}));
  };
  const Value numbers = move_axis(split_axis(split_axis(packed, 2, 4), 0, kPanel), 1, -2);
  const Value zeros = zero_points ? per_block(zero_points) : scalar(wide.dtype(), 1 << (bits - 1));
  return cast(make(kMatmulBlocks,
                   {rows, named_after(numbers, packed, form::kPacked), per_block(scales), zeros},
                   {{"bits", bits}}, {columns}),
              a.dtype());
}

}  // namespace spool::ops
