// The kernel of expressions in f32: a machine whose one accumulator is several vectors, held in
// registers. Each instruction is chosen once for all of them, and takes its operand from memory.
#pragma once

#include <span>

#include "core/expression.hpp"
#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// With x for the accumulator and y for the operand. A truth is a lane of all ones, or of zeros.
enum class Action : std::uint8_t {
  kLoad,
  kStore,
  kAddTo,    ///< Adds the sum of x over the rows to y, which has one row.
  kOperate,  ///< x = op(x), op(x, y) or op(y, x)
  kSelect,   ///< x = x ? y : z, where z is the operand of the next instruction, a `kOtherwise`.
  kOtherwise,
  kCall,  ///< x = call(x)
};

struct Instruction {
  /// A matrix of a whole call's size. Its columns are 1 or 0 apart.
  using Operand = Strided<float>;

  Action action;
  ScalarOp op = ScalarOp::kConstant;
  bool is_reversed = false;
  /// The operand is `kHeld` floats, where a value waits for a later instruction.
  bool is_held = false;
  Operand operand{};
  void (*call)(void* result, const void* a, const void* b, const void* c,
               std::int64_t count) = nullptr;

  static constexpr std::int64_t kHeld = 128;

  /// Whether `kOperate` has it, on f32 or on truths.
  static constexpr bool has(ScalarOp op) {
    using enum ScalarOp;
    return op == kAdd || op == kSub || op == kMul || op == kDiv || op == kMax || op == kMin ||
           op == kNeg || op == kAbs || op == kRelu || op == kEqual || op == kLess ||
           op == kLessEqual || op == kNot || op == kAnd || op == kOr || op == kXor;
  }
};

struct FormulaKernels {
  /// Gives the same bits as the operators' own loops would, one after another.
  void (*run)(std::span<const Instruction> code, std::int64_t rows, std::int64_t columns);
};

}  // namespace spool::cpu::simd
