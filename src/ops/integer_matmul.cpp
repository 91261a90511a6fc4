#include "ops/integer_matmul.hpp"

#include <algorithm>

#include "core/size.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "primitives/quantized.hpp"

namespace spool::ops {
namespace {

using primitives::kPanel;
using primitives::kWordBytes;

/// Whether a zero point, which is 0 if there is none, is known to be this number throughout.
bool is_known_as(const Value& zero, std::int64_t number) {
  if (!zero || !zero.node().is_literal()) return !zero && number == 0;
  const Tensor& held = zero.node().tensor;
  for (std::int64_t i = 0; i < held.count(); ++i) {
    if (load(held.dtype(), held.bytes(), i).integer() != number) return false;
  }
  return true;
}

/// x - zero, in i32.
Value centred(const Value& x, const Value& zero) {
  return zero ? cast(x, DType::kI32) - cast(zero, DType::kI32) : cast(x, DType::kI32);
}

/// The last `count` axes, of a tensor of any rank.
Ints axes_from_end(std::size_t count) {
  Ints axes = all_axes(count);
  for (std::int64_t& axis : axes) axis -= std::ssize(axes);
  return axes;
}

void check_quantized(const Value& x, const Value& zero) {
  if (x.dtype() != DType::kI8 && x.dtype() != DType::kU8)
    fail("it takes i8 or u8, not {}", x.dtype());
  if (x.rank() == 0) fail("an operand has no axes");
  if (zero && zero.dtype() != x.dtype()) {
    fail("the zero point of {} cannot be {}", x.type(), zero.type());
  }
}

/// From [..., K, N] to [..., panel, word, 16, 4].
Value in_words(const Value& b) {
  const Value split = in_runs(in_runs(b, -1, kPanel), -3, kWordBytes);
  return move_axis(move_axis(split, -3, -1), -3, -4);
}

/// From [N, blocks] to [panel, block, 16].
Value in_panels(const Value& x) { return move_axis(in_runs(x, 0, kPanel), 1, -1); }

/// x without its axis of panels, whose columns are on its last one.
Value out_of_panels(const Value& x, std::int64_t panels, const Size& columns) {
  return narrow(merge(move_axis(x, panels, -2), {-2, -1}), -1, 0, columns);
}

/// The gradients of the operands of a product of floats.
Values grad_of_product(const Value& left, const Value& right, const Value& dy) {
  const Value product = make(kMatmul, {left, right});
  return kMatmul.grad({product.node(), {dy}, {true, true}});
}

Values grad_of_matmul_integer(const Backward& b) {
  const Value& a = b.input(0);
  const Value left = merge(cast(a, DType::kF32) - cast(b.input(2), DType::kF32),
                           axes_from_end(primitives::depth_axes(b.node.attributes)));
  const Value words = out_of_panels(move_axis(unfolded(b.input(1)), -1, -2), -4, b.dy().size(-1));
  const Value right = narrow(merge(words, {-3, -2}), -2, 0, left.size(-1));
  const Values d = grad_of_product(left, cast(right, DType::kF32), b.dy());
  return {reshape(d[0], a.sizes()), in_words(d[1]), -sum(d[0])};
}

/// (a - a_zero)(b - b_zero), where a has one zero point, and its last `depth_axes` are summed over.
/// `row_sums` are those of a - a_zero, as i32[..., M, 1].
Value centred_product(const Value& a, std::size_t depth_axes, const Value& b, const Value& a_zero,
                      const Value& b_zero, const Value& row_sums) {
  // The primitive's weights are signed, so unsigned ones move down, and their zero points too.
  const std::int64_t shift = b.dtype() == DType::kU8 ? 128 : 0;
  const Value weights = shift == 0 ? b : cast(cast(b, DType::kI16) - shift, DType::kI8);
  Attributes attributes;
  if (depth_axes > 1) attributes.set("depth_axes", static_cast<std::int64_t>(depth_axes));
  Value product = make(kMatmulInteger,
                       {a, named_after(in_words(weights), b, form::kPacked),
                        a_zero ? reshape(a_zero, {}) : scalar(a.dtype(), 0)},
                       attributes, {b.size(-1)});
  if (is_known_as(b_zero, shift)) return product;
  const Value per_column = cast(b_zero ? b_zero : scalar(b.dtype(), 0), DType::kI32) - shift;
  return product - row_sums * broadcast_to(per_column, product.sizes());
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

  const Value rows = require(a, {a.size(-1), b.size(-2), "the operands differ in depth"});
  const bool is_per_row = a_zero && a_zero.type().count() != 1;
  const Value shared = a_zero && !is_per_row ? reshape(a_zero, {}) : Value();
  Value product =
      centred_product(rows, 1, b, shared, b_zero, sum(centred(rows, shared), Ints{-1}, true));
  if (!is_per_row) return product;
  Sizes one_column = a.sizes();
  one_column.back() = 1;
  const Value per_row =
      broadcast_to(a_zero.rank() == 1 ? expand_dims(a_zero, {1}) : a_zero, one_column);
  return product - cast(per_row, DType::kI32) * sum(centred(b, b_zero), Ints{-2}, true);
}

Value conv_integer(const Value& image, const Value& weights, const Sliding& window,
                   std::int64_t groups, const Value& image_zero, const Value& weights_zero) {
  SourceScope::check("conv_integer", [&] {
    check_quantized(image, image_zero);
    check_quantized(weights, weights_zero);
  });
  const std::size_t depth_axes = weights.rank() - 1;
  const Sizes sizes = weights.sizes();
  const Size depth = product(std::span(sizes).first(depth_axes));
  const Value pixels = require(
      image, {image.size(-1), weights.size(-2) * groups, "the channels must fit the weights"});
  const Value rows = patches(pixels, window, image_zero);
  const auto sums_of = [&](const Value& terms) {
    return expand_dims(sum(terms, axes_from_end(depth_axes)), {-1});
  };
  if (groups == 1) {
    const Value of_pixels = sum(centred(pixels, image_zero), Ints{-1}, true);
    return centred_product(rows, depth_axes, reshape(weights, {depth, sizes.back()}), image_zero,
                           weights_zero, sums_of(patches(of_pixels, window)));
  }

  // The groups are a stack of products, before all the axes of the result's pixels.
  const auto by_group = [&](const Value& x) {
    return move_axis(split(x, -1, {groups, x.size(-1) / groups}), -2, 0);
  };
  const auto stacked = [&](const Value& matrix) {
    return by_group(with_rank(matrix, image.rank()));
  };
  const Value own = by_group(rows);
  const Value sums =
      centred_product(own, depth_axes, stacked(reshape(weights, {depth, sizes.back()})), image_zero,
                      weights_zero ? stacked(broadcast_to(weights_zero, {sizes.back()})) : Value(),
                      sums_of(centred(own, image_zero)));
  return merge(move_axis(sums, 0, -2), {-2, -1});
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
  const Value rows = filled_up(wide, -1, blocks * block_size);

  const auto per_block = [&](const Value& x) {
    return in_panels(reshape(cast(x, wide.dtype()), {columns, blocks}));
  };
  const Value numbers = move_axis(in_runs(in_runs(packed, 2, 4), 0, kPanel), 1, -2);
  const Value zeros = zero_points ? per_block(zero_points) : scalar(wide.dtype(), 1 << (bits - 1));
  return cast(make(kMatmulBlocks,
                   {rows, named_after(numbers, packed, form::kPacked), per_block(scales), zeros},
                   {{"bits", bits}}, {columns}),
              a.dtype());
}

Value unfolded(const Value& x) {
  static const Op kUnfolded{
      .name = "unfolded",
      .view = [](const Node&, const SymbolicView& from) { return std::optional(from); },
      .grad = [](const Backward& b) { return Values{b.dy()}; }};
  return make_typed(kUnfolded, {x}, {}, {x.type()})[0];
}

}  // namespace spool::ops
