// Two operands, element by element.
//
// The operands meet by name, or broadcast as in NumPy if they have no names. They share one element
// type, which a plain number takes. So do bools, and a tensor of rank 0 beside one of higher rank,
// as by `cast`; but a fraction or a float tensor never becomes an integer. Integers wrap. Narrow
// floats are computed in f32 and rounded once.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// a + b.
SPOOL_API Value add(const Operand& a, const Operand& b);
/// a - b. Also called `subtract`.
SPOOL_API Value sub(const Operand& a, const Operand& b);
/// a × b. Also called `multiply`.
SPOOL_API Value mul(const Operand& a, const Operand& b);
/// True division: integers give f32. Also called `divide`.
SPOOL_API Value div(const Operand& a, const Operand& b);
/// The floor of the exact quotient, as in Python. An integer divided by 0 gives 0.
SPOOL_API Value floor_divide(const Operand& a, const Operand& b);
/// The quotient rounded toward zero, as in C. An integer divided by 0 gives 0.
SPOOL_API Value trunc_divide(const Operand& a, const Operand& b);
/// What `floor_divide` leaves, with the sign of b. Also called `mod`.
SPOOL_API Value remainder(const Operand& a, const Operand& b);
/// What `trunc_divide` leaves, with the sign of a.
SPOOL_API Value fmod(const Operand& a, const Operand& b);
/// a to the power b, as in C. A negative power of an integer is rounded toward zero. Alone among
/// these it takes mixed types, and gives the wider float. Also called `power`.
SPOOL_API Value pow(const Operand& a, const Operand& b);
/// The larger; NaN if either is.
SPOOL_API Value maximum(const Operand& a, const Operand& b);
/// The smaller; NaN if either is.
SPOOL_API Value minimum(const Operand& a, const Operand& b);
/// x, kept from `low` up to `high`. Either may be left out.
SPOOL_API Value clip(const Value& x, const std::optional<Operand>& low = {},
                     const std::optional<Operand>& high = {});
/// The angle of the point (x, y), from -π to π, with C's rules for signed zeros. Also called
/// `arctan2`.
SPOOL_API Value atan2(const Operand& y, const Operand& x);
/// sqrt(a² + b²), with no overflow on the way; infinite if either is, even beside NaN.
SPOOL_API Value hypot(const Operand& a, const Operand& b);
/// The magnitude of a with the sign bit of b.
SPOOL_API Value copysign(const Operand& a, const Operand& b);
/// The greatest common divisor of the magnitudes of two integers.
SPOOL_API Value gcd(const Operand& a, const Operand& b);
/// exp(a - b), the numerator of a softmax.
SPOOL_API Value exp_diff(const Operand& a, const Operand& b);
/// log(exp(a) + exp(b)), without overflow.
SPOOL_API Value logaddexp(const Operand& a, const Operand& b);
/// x where it is not negative, and w × x elsewhere. w has one element for each position on `axis`,
/// or just one. If w's axis has a name, that picks the axis of x.
SPOOL_API Value prelu(const Value& x, const Value& w, const AxisRef& axis = 1);
/// x where it is not negative, and slope × x elsewhere.
SPOOL_API Value leaky_relu(const Value& x, const Operand& slope = 0.01);
/// The sum of one or more tensors of one shape, from left to right.
SPOOL_API Value add_n(const Values& operands);

/// Of integers, bit by bit, or of bools.
SPOOL_API Value bitwise_and(const Operand& a, const Operand& b);
/// Of integers, bit by bit, or of bools.
SPOOL_API Value bitwise_or(const Operand& a, const Operand& b);
/// Of integers, bit by bit, or of bools.
SPOOL_API Value bitwise_xor(const Operand& a, const Operand& b);
/// Zeros come in. A count that is negative or past the width shifts every bit out.
SPOOL_API Value left_shift(const Operand& a, const Operand& n);
/// A signed integer keeps its sign. A count that is negative or past the width shifts every bit
/// out.
SPOOL_API Value right_shift(const Operand& a, const Operand& n);

inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Value operator%(const Operand& a, const Operand& b) { return remainder(a, b); }

}  // namespace spool
