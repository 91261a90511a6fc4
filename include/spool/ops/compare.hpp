// Comparisons, logic and selection.
//
// The operands meet as those of `add` do. Integers are compared exactly with any number or tensor
// of rank 0, even a fraction. With NaN only `not_equal` holds, and -0 equals 0. A packed mask is
// u8, and holds eight elements of the last axis in each byte, the first in the lowest bit.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

enum class Comparison : std::uint8_t { kEq, kNe, kLt, kLe, kGt, kGe };

/// Any of the six comparisons, as bools or as a packed mask.
SPOOL_API Value compare(const Operand& a, const Operand& b, Comparison op, bool packed = false);
/// a = b.
SPOOL_API Value equal(const Operand& a, const Operand& b);
/// a ≠ b.
SPOOL_API Value not_equal(const Operand& a, const Operand& b);
/// a < b.
SPOOL_API Value less(const Operand& a, const Operand& b);
/// a ≤ b.
SPOOL_API Value less_equal(const Operand& a, const Operand& b);
/// a > b.
SPOOL_API Value greater(const Operand& a, const Operand& b);
/// a ≥ b.
SPOOL_API Value greater_equal(const Operand& a, const Operand& b);
/// Whether a and b are equal, or within atol + rtol × |b| of each other.
SPOOL_API Value isclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8);
/// Whether `isclose` holds everywhere.
SPOOL_API Value allclose(const Operand& a, const Operand& b, double rtol = 1e-5,
                         double atol = 1e-8);
/// Whether the sizes and all the elements are equal. Axes meet by name, and none stretches.
SPOOL_API Value array_equal(const Value& a, const Value& b);
/// Whether neither is zero. Their types may differ.
SPOOL_API Value logical_and(const Operand& a, const Operand& b);
/// Whether either is not zero. Their types may differ.
SPOOL_API Value logical_or(const Operand& a, const Operand& b);
/// Whether just one is zero. Their types may differ.
SPOOL_API Value logical_xor(const Operand& a, const Operand& b);
/// Whether x is zero.
SPOOL_API Value logical_not(const Value& x);
/// a where the condition holds, and b elsewhere. NaN on the other side has no effect. The condition
/// is bools, or a packed mask.
SPOOL_API Value where(const Value& cond, const Operand& a, const Operand& b, bool packed = false);

}  // namespace spool
