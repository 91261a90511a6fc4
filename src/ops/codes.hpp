// Codes are integers that stand for real numbers. Gradients pass through them as if nothing had
// been rounded. Any other integer that is made from a float has no gradient.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// The cast that makes codes, and the rounding before it.
extern const Op kCodes, kRoundThrough;

/// x, whose floats are whole numbers in the range of the type.
Value as_codes(const Value& x, DType dtype);
/// `steps` rounded with ties to even, plus `zero` if there is one, and saturated. What saturates
/// gets no gradient.
Value to_codes(const Value& steps, DType dtype, const Value& zero = {});

}  // namespace spool::ops
