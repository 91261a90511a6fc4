// Matrix products on quantised weights. Each rearranges its weights into panels, which costs
// nothing at run time if they are constant.
#pragma once

#include <spool/ops/products.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

extern const Op kMatmulInteger, kMatmulBlocks;

/// `matmul(a - a_zero, b - b_zero)` in i32, exactly, of operands that are each i8 or u8. A zero
/// point is optional, and has its operand's type. It is one number, or one for each row of a ([M]
/// or [..., M, 1]) or column of b ([N] or [..., 1, N]).
Value matmul_integer(const Value& a, const Value& b, const Value& a_zero = {},
                     const Value& b_zero = {});

/// Floats [..., K] by a matrix [K, N] whose columns are quantised in blocks of `block_size`, a
/// multiple of 16. `packed` is u8[N, blocks, bytes] and holds numbers of 2, 4 or 8 `bits`, the
/// first in the low bits. A weight is (number - zero point) * scale, where `scales` and
/// `zero_points` are floats [N, blocks]. Without zero points, they are the middle of the range.
Value matmul_blocks(const Value& a, const Value& packed, const Value& scales,
                    const Value& zero_points, std::int64_t bits, std::int64_t block_size);

}  // namespace spool::ops
