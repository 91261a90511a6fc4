#pragma once

#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {

/// Adds the shaders that do as the primitive `sort`. `order` is dense, of i32 or i64, and its last
/// size is how many positions are wanted of each row.
void sort_rows(Planning& p, const Array& x, const Array& order, bool descending = false);

}  // namespace spool::gpu
