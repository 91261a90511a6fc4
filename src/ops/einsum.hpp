#pragma once

#include <spool/ops.hpp>

#include <string_view>

namespace spool::ops {

/// NumPy's `einsum`. The operands are contracted from left to right, each pair as one `matmul`.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace spool::ops
