// Products.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Sums the products over the axes that are named. Any other name that both have is a batch axis.
/// The result has the batch axes, then the rest of a's, then the rest of b's. Without `over`, it is
/// NumPy's `dot` of tensors that have no names. Beside names, only one of the two may have further
/// axes without.
SPOOL_API Value dot(const Value& a, const Value& b, const AxisRefs& over = {});
/// NumPy's, on the last two axes. The two that are summed over may not have different names. The
/// axes before the matrices meet as those of `add` do.
SPOOL_API Value matmul(const Value& a, const Value& b);
/// Each element of a times each of b, both flattened. Vectors keep their names.
SPOOL_API Value outer(const Value& a, const Value& b);
/// NumPy's, by position. The operands are contracted from left to right. An axis of the result
/// keeps the name that its letter has in the operands, unless it has two or another would have it
/// too.
SPOOL_API Value einsum(const std::string& equation, const Values& operands);

}  // namespace spool
