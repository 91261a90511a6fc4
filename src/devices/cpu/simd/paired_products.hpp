// The kernel of a * b + c * d over many short rows.
#pragma once

#include <array>
#include <cstdint>

namespace spool::cpu::simd {

/// Strided matrices, one after another.
struct Stack {
  const float* data;
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t column;
};

/// x[0] * x[1] + x[2] * x[3], each step rounded, into a dense y that is none of those.
using AddProducts = void (*)(float* y, const std::array<Stack, 4>& x, std::int64_t matrices,
                             std::int64_t rows, std::int64_t columns);

/// For the best target, as those of `Kernels` are.
AddProducts add_products_kernel();

}  // namespace spool::cpu::simd
