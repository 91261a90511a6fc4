// Products.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Sums the products over the axes that are named. Any other name that both have is a batch axis,
/// which does not stretch from size 1. The result has the batch axes, then the rest of a's, then
/// the rest of b's. Without `over`, it is NumPy's `dot` of tensors that have no names. Beside
/// names, only one of the two may have further axes without.
SPOOL_API Value dot(const Value& a, const Value& b, const AxisRefs& over = {});
/// NumPy's, on the last two axes. The two that are summed over may not have different names. The
/// axes before the matrices meet as those of `add` do.
SPOOL_API Value matmul(const Value& a, const Value& b);
/// Sums the products over pairs of axes: the last n of a and the first n of b, or those of two
/// lists. The result has the rest of a's axes, then the rest of b's. Names are as in `einsum`.
SPOOL_API Value tensordot(const Value& a, const Value& b, const AxisPairs& axes = 2);
/// Each element of a times each of b, both flattened. Vectors keep their names.
SPOOL_API Value outer(const Value& a, const Value& b);
/// NumPy's, by position. Up to 64 operands are contracted from left to right. A letter may not
/// stand for two different names. An axis of the result keeps the name of its letter, unless
/// another would have it too.
SPOOL_API Value einsum(const std::string& equation, const Values& operands);

}  // namespace spool
