// The kernels of products with small weights.
#pragma once

#include <array>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// C = A B, where A is dense, its depth is even, and B is the panels of a `matmul_integer`.
struct IntegerBlock {
  const std::int16_t* a;
  std::int64_t rows;
  std::int64_t depth;
  const std::uint8_t* panels;
  bool is_signed;
  std::int64_t columns;
  std::int32_t* c;
  std::int64_t c_stride;
};

/// One panel of the weights of a `matmul_blocks`.
struct BlockPanel {
  const std::uint8_t* numbers;
  const float* scales;
  const float* zeros;  ///< Laid out like the scales, unless there is only one.
  bool has_one_zero;
  std::int64_t words;  ///< Of one column in one block.
};

struct BlockKernels {
  /// Writes the weights of the words from `first` up to `last` as a panel of f32.
  void (*unpack)(const BlockPanel& from, std::int64_t first, std::int64_t last, float* to);
  /// Gives 16 results for one row of A, of which `block_sums` has the sum over each block.
  void (*multiply_row)(const BlockPanel& panel, const float* a, const float* block_sums,
                       std::int64_t blocks, float* c);
};

struct QuantizedKernels {
  void (*multiply_integers)(const IntegerBlock& block);
  std::array<BlockKernels, 3> blocks;  ///< For 2, 4 and 8 bits.
};

}  // namespace spool::cpu::simd
