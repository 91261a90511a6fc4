// Scalar expressions: the arithmetic of `map`, of a product's epilogue and of a reduction's
// prologue.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/scalar.hpp"

namespace spool {

// clang-format off
enum class ScalarOp : std::uint8_t {
  kInput, kConstant, kIndex, kArgument,
  kCast,
  kNeg, kAbs, kRelu, kFloor, kSqrt, kRsqrt, kExp, kLog, kErf, kTanh, kSigmoid, kGelu,
  kRound, kSin, kCos, kAtan, kExpm1, kLog1p, kExp2, kLog2, kLog10, kErfc, kSilu,
  kAdd, kSub, kMul, kDiv, kRem, kPow, kMax, kMin, kCopySign,
  kEqual, kLess, kLessEqual,
  kNot, kAnd, kOr, kXor, kShiftLeft, kShiftRight, kGcd,
  kSelect,
};
// clang-format on

/// How an operator's result type follows from its operands'.
enum class Typing : std::uint8_t {
  kLeaf,     ///< No operands; the step's immediate says what it reads.
  kCast,     ///< Anything, to the step's type.
  kNumber,   ///< Integers or floats of one type, to that type.
  kFloat,    ///< Floats of one type, to that type.
  kCompare,  ///< Two of one type, to bool.
  kLogic,    ///< Bools or integers of one type, bit by bit, to that type.
  kSelect,   ///< A bool and two of one type, to that type.
};

struct ScalarOpInfo {
  ScalarOp op;
  std::string_view name;  ///< As stored in a tape.
  std::size_t arity;
  Typing typing;
};

const ScalarOpInfo& info(ScalarOp op);
std::span<const ScalarOpInfo> scalar_ops();
std::optional<ScalarOp> find_scalar_op(std::string_view name);

/// The type of the result, for any operator but a leaf or a cast. Refuses operands that do not fit.
DType result_dtype(ScalarOp op, std::span<const DType> operands);

/// What an operator means, for any but a leaf. `operand` is the type of the last operand. Floats
/// are computed as doubles and rounded once. Integers wrap; they divide toward zero, and by zero to
/// zero, with a remainder of zero.
Scalar evaluate(ScalarOp op, DType operand, DType result, Scalar a, Scalar b, Scalar c);

inline constexpr std::size_t kMaxSteps = 256;

struct Step {
  ScalarOp op = ScalarOp::kConstant;
  DType dtype = DType::kF32;                ///< Of the result, which is rounded to it.
  std::array<std::uint16_t, 3> operands{};  ///< Earlier steps.
  /// A constant's value; or which tensor (kInput), axis (kIndex) or integer (kArgument) is read.
  Scalar immediate{};
  std::string source{};  ///< The node that this step came from.

  std::size_t which() const { return static_cast<std::size_t>(immediate.integer()); }
  std::span<const std::uint16_t> used() const { return {operands.data(), info(op).arity}; }

  /// Ignores the source.
  bool operator==(const Step& other) const {
    return op == other.op && dtype == other.dtype && operands == other.operands &&
           immediate == other.immediate;
  }
};

/// Computes one or more elements from the elements of its inputs at one position.
struct Expression {
  std::vector<Step> steps;
  std::vector<std::uint16_t> results;

  /// The expression that returns its only input.
  static Expression identity(DType dtype);

  /// Appends a step, unless an equal one is there, and returns its number.
  std::uint16_t add(Step step);
  std::uint16_t add_leaf(ScalarOp op, DType dtype, std::size_t which);

  DType result_dtype(std::size_t result) const { return steps[results[result]].dtype; }
  /// The type of a step's last operand.
  DType operand_dtype(const Step& step) const { return steps[step.used().back()].dtype; }

  /// Refuses an expression that is malformed, or that reads what the launch does not have.
  void check(std::span<const DType> inputs, std::size_t rank, std::size_t arguments) const;

  bool operator==(const Expression&) const = default;
};

/// "{relu(add(x0, x1))}". A step with several readers is named first: "{s1 = neg(x0); mul(s1,
/// s1)}". Only for an expression that has passed `check`.
std::string to_string(const Expression& expression);

}  // namespace spool
