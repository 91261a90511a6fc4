// Matrix products on quantised weights. Each rearranges its weights into panels, which costs
// nothing at run time if they are constant.
#pragma once

#include <spool/ops/products.hpp>

#include "ops/patches.hpp"

namespace spool::ops {

extern const Op kMatmulInteger, kMatmulBlocks;

/// `matmul(a - a_zero, b - b_zero)` in i32, exactly, of operands that are each i8 or u8. A zero
/// point is optional, and has its operand's type. It is one number, or one for each row of a ([M]
/// or [..., M, 1]) or column of b ([N] or [..., 1, N]).
Value matmul_integer(const Value& a, const Value& b, const Value& a_zero = {},
                     const Value& b_zero = {});

/// Likewise a convolution, of [batch, space..., channel] by [kernel..., channel / groups, output].
/// The image has one zero point, which is also its padding, and the weights one or [output].
Value conv_integer(const Value& image, const Value& weights, const Sliding& window,
                   std::int64_t groups, const Value& image_zero, const Value& weights_zero);

/// Floats [..., K] by a matrix [K, N] whose columns are quantised in blocks of `block_size`, a
/// multiple of 16. `packed` is u8[N, blocks, bytes] and holds numbers of 2, 4 or 8 `bits`, the
/// first in the low bits. A weight is (number - zero point) * scale, where `scales` and
/// `zero_points` are floats [N, blocks]. Without zero points, they are the middle of the range.
Value matmul_blocks(const Value& a, const Value& packed, const Value& scales,
                    const Value& zero_points, std::int64_t bits, std::int64_t block_size);

/// x, through which nothing is folded. What is made of quantised weights is best made at each call:
/// stored, it would undo what quantising saves.
Value unfolded(const Value& x);

}  // namespace spool::ops
