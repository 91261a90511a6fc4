// The formats of `CompileOptions::weights`, and how a matrix is rounded to them.
#pragma once

#include <spool/tensor.hpp>

#include <array>
#include <span>
#include <string_view>

namespace spool {

struct SmallFormat {
  /// The successive weights of a column that share a scale.
  static constexpr std::int64_t kBlock = 32;

  std::string_view name;
  std::int64_t bits;
  DType floats;  ///< Of the scales; or with 16 bits, of the weights themselves.

  /// Refuses an unknown name, and lists those there are.
  static const SmallFormat& named(std::string_view name);

  bool has_blocks() const { return bits < 16; }
  bool is_e2m1() const { return floats == DType::kF8E8M0; }
  /// What is taken from a stored number before it is scaled.
  float zero_point() const { return is_e2m1() ? 0 : static_cast<float>(1 << (bits - 1)); }
  /// Whether it keeps its usual precision on weights whose largest magnitude this is.
  bool holds(float largest) const;
};

inline constexpr std::array<SmallFormat, 5> kSmallFormats{{{"f16", 16, DType::kF16},
                                                           {"bf16", 16, DType::kBF16},
                                                           {"int8", 8, DType::kF16},
                                                           {"int4", 4, DType::kF16},
                                                           {"mxfp4", 4, DType::kF8E8M0}}};

/// Of an f32 tensor. NaN if it has one.
float largest_magnitude(const Tensor& tensor);

/// As `matmul_blocks` takes them.
struct Blocks {
  Tensor numbers;
  Tensor scales;
};

/// Rounds f32[K, N] to a format that has blocks, and `holds` it. Each block gets the scale, among
/// several, with the least squared error. That of row k counts `importance[k]` times, if there are
/// any. The scales are f32 if f16 has not their range.
Blocks round_to_blocks(const Tensor& matrix, const SmallFormat& format,
                       std::span<const float> importance = {});

}  // namespace spool
