// The inner loops. Each file of this folder is compiled once for each SIMD target, and knows
// nothing of tensors, threads or plans. Sizes and strides count elements.
//
// No result depends on where an element falls within a vector, a tile or a task.
#pragma once

#include <cstdint>
#include <limits>

namespace spool::cpu::simd {

/// A strided matrix.
template <class T>
struct Strided {
  T* data;
  std::int64_t row;
  std::int64_t column;
};

/// The part of an epilogue that is applied in registers: clamp(x + bias + residual).
struct Finish {
  const float* bias = nullptr;      ///< One for each column.
  const float* residual = nullptr;  ///< Laid out like the result.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// For the part of the result that starts at this column, `offset` elements in.
  Finish at(std::int64_t column, std::int64_t offset) const {
    return {bias != nullptr ? bias + column : nullptr,
            residual != nullptr ? residual + offset : nullptr, low, high};
  }
};

// Each family has a header of its own.
struct CopyKernels;
struct IndexKernels;
struct RandomKernels;
struct ElementKernels;
struct FormulaKernels;
struct ScalarKernels;
struct CastKernels;
struct ProductKernels;
struct QuantizedKernels;
struct DepthwiseKernels;
struct PoolKernels;
struct RowKernels;
struct AttentionKernels;
struct WinogradKernels;

/// Each is for the best target that the processor has and Highway is allowed.
const CopyKernels& copy_kernels();
const IndexKernels& index_kernels();
const RandomKernels& random_kernels();
const ElementKernels& element_kernels();
const FormulaKernels& formula_kernels();
const ScalarKernels& scalar_kernels();
const CastKernels& cast_kernels();
const ProductKernels& product_kernels();
const QuantizedKernels& quantized_kernels();
const DepthwiseKernels& depthwise_kernels();
const PoolKernels& pool_kernels();
const RowKernels& row_kernels();
const AttentionKernels& attention_kernels();
const WinogradKernels& winograd_kernels();

struct Kernels {
  const CopyKernels& copies = copy_kernels();
  const IndexKernels& indices = index_kernels();
  const RandomKernels& random = random_kernels();
  const ElementKernels& elements = element_kernels();
  const FormulaKernels& formulas = formula_kernels();
  const ScalarKernels& scalars = scalar_kernels();
  const CastKernels& casts = cast_kernels();
  const ProductKernels& products = product_kernels();
  const QuantizedKernels& quantized = quantized_kernels();
  const DepthwiseKernels& depthwise = depthwise_kernels();
  const PoolKernels& pools = pool_kernels();
  const RowKernels& rows = row_kernels();
  const AttentionKernels& attention = attention_kernels();
  const WinogradKernels& winograd = winograd_kernels();
};

}  // namespace spool::cpu::simd
