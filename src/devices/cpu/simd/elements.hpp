// The kernels that work element by element: the steps of expressions, and folds.
#pragma once

#include "core/expression.hpp"
#include "devices/cpu/simd/kernels.hpp"
#include "primitives/map.hpp"

namespace spool::cpu::simd {

/// The type in which steps on this one are computed.
constexpr DType working_dtype(DType dtype) {
  if (is_float(dtype)) return byte_size(dtype) < 4 ? DType::kF32 : dtype;
  return info(dtype).bits < 8 ? DType::kI8 : dtype;
}

struct FoldLoops {
  /// Folds the rows of a dense matrix into `totals`, which has one for each column.
  void (*columns)(void* totals, const void* x, std::int64_t rows, std::int64_t columns);
  void (*row)(void* total, const void* x, std::int64_t count);
};

/// On f32.
struct ElementKernels {
  /// One step of an expression on `count` elements. The result may be one of the operands.
  using Step = void (*)(void* result, const void* a, const void* b, const void* c,
                        std::int64_t count);

  Step (*find_step)(ScalarOp op);
  FoldLoops (*find_fold)(primitives::Fold fold);

  struct Adam {
    float beta1, rest1, beta2, rest2, epsilon, keep, rate, correction;
  };
  /// (weight, mean, square) from (weight, mean, square, gradient).
  void (*adam)(const Adam& factors, float* const* results, const float* const* inputs,
               std::int64_t count);
};

struct ScalarKernels {
  ElementKernels::Step (*find_step)(ScalarOp op, DType operand);
  /// For i32, i64 or f64.
  FoldLoops (*find_fold)(primitives::Fold fold, DType dtype);
};

struct CastKernels {
  /// A narrow type has loops only from f32, and to and from its `working_dtype`.
  ElementKernels::Step (*find_cast)(DType from, DType to);
};

/// Null if the operator has no fast loop on these types.
inline ElementKernels::Step find_step(const Kernels& kernels, ScalarOp op, DType operand,
                                      DType result) {
  if (op == ScalarOp::kCast) return kernels.casts.find_cast(operand, result);
  const ElementKernels::Step tuned =
      operand == DType::kF32 ? kernels.elements.find_step(op) : nullptr;
  return tuned != nullptr ? tuned : kernels.scalars.find_step(op, operand);
}

}  // namespace spool::cpu::simd
