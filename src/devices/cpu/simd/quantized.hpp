// The kernels of products with small weights.
#pragma once

#include <spool/dtype.hpp>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// Dense rows of bytes, whose depth is a multiple of 4.
struct ByteRows {
  const std::uint8_t* bytes;
  std::int64_t rows;
  std::int64_t depth;
  bool is_signed;
  std::uint8_t zero;  ///< The bits of their zero point.
};

/// C = (A - zero point) B, where B is the panels of a `matmul_integer`.
struct IntegerProduct {
  ByteRows a;  ///< As `prepare` gave it.
  const std::int8_t* panels;
  std::int64_t columns;
  std::int32_t* c;
  std::int64_t c_stride;
};

struct IntegerKernels {
  /// Gives the rows in the form that `multiply` reads. The scratch has two bytes for each element.
  ByteRows (*prepare)(const ByteRows& a, std::uint8_t* scratch);
  void (*multiply)(const IntegerProduct& product);
};

/// What the bits of a number in a `matmul_blocks` mean.
enum class Code : std::uint8_t { kU2, kU4, kU8, kE2m1, kF16, kBF16 };

constexpr std::int64_t bits_of(Code code) {
  if (code >= Code::kF16) return 16;
  return code == Code::kU2 ? 2 : (code == Code::kU8 ? 8 : 4);
}

/// The weights of a `matmul_blocks`, from some panel on. Floats of 16 bits are one block, and have
/// neither scales nor zero points.
struct BlockWeights {
  Code code;
  DType scale_type;
  bool has_one_zero;
  std::int64_t blocks;
  std::int64_t block_size;

  const std::uint8_t* numbers = nullptr;
  const std::uint8_t* scales = nullptr;
  const float* zeros = nullptr;  ///< Laid out like the scales, unless there is only one.

  /// The numbers in a column, which may be more than the product has terms.
  std::int64_t depth() const { return blocks * block_size; }

  /// Without the first `columns`, which are whole panels.
  BlockWeights after(std::int64_t columns) const {
    BlockWeights rest = *this;
    rest.numbers += columns * depth() * bits_of(code) / 8;
    if (scales == nullptr) return rest;
    rest.scales += columns * blocks * static_cast<std::int64_t>(byte_size(scale_type));
    rest.zeros += has_one_zero ? 0 : columns * blocks;
    return rest;
  }
};

/// C = A B, finished.
struct BlockProduct {
  const void* a;  ///< What `prepare` gave.
  std::int64_t rows;
  BlockWeights weights;
  std::int64_t columns;
  float* c;
  std::int64_t c_stride;
  Finish finish;
};

/// One way to multiply by the weights as they are stored.
struct DirectKernels {
  /// For more rows than this, it is faster to unpack the weights for the kernels of f32.
  std::int64_t most_rows;
  /// Gives dense rows of `weights.depth()` in the form that `multiply` reads. The scratch has a
  /// float for each element, and for each block of each row.
  const void* (*prepare)(const BlockWeights& weights, const float* a, std::int64_t rows,
                         float* scratch);
  void (*multiply)(const BlockProduct& product);
};

struct QuantizedKernels {
  const IntegerKernels& integers;
  /// Null if there is none. With `may_round`, each block of A may be rounded to 16 bits.
  const DirectKernels* (*find_direct)(const BlockWeights& weights, bool may_round);
  /// Writes the rows from `first` up to `last` of one panel as f32.
  void (*unpack)(const BlockWeights& from, std::int64_t first, std::int64_t last, float* to);
};

}  // namespace spool::cpu::simd
