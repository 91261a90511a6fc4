#pragma once

#include <limits>

#include "ops/axes.hpp"

namespace spool::ops {

inline constexpr double kInfinite = std::numeric_limits<double>::infinity();

/// Any expression over broadcast inputs. The compiler turns every scalar operator into one.
extern const Op kMap;

Value map(Expression body, Values inputs, const Sizes& domain, const Sizes& arguments = {});

/// A constant of rank 0.
Value scalar(DType dtype, double value);

/// A value stays as it is. A number or a size takes the type, and is refused if it does not fit.
Value as_value(const Operand& operand, DType dtype);

/// While one exists, on its thread, no tensor takes the type of another and integers meet no
/// fraction: for a format in which mixed types are an error.
class StrictTypes {
 public:
  StrictTypes();
  ~StrictTypes();
  StrictTypes(const StrictTypes&) = delete;
  StrictTypes& operator=(const StrictTypes&) = delete;

  static bool are_on();
};

/// x in the type of `other`, if it takes that: as bools do, and as rank 0 does beside a higher rank
/// unless a float would become an integer. Otherwise x.
Value beside(const Value& x, const Value& other);

/// The two sides of `clip`.
Value at_least(const Value& x, const Operand& low);
Value at_most(const Value& x, const Operand& high);

/// Integers give integers, rounded toward zero; for floats it is `div`.
Value div_truncating(const Operand& a, const Operand& b);

/// 1, -1, or x itself where that is zero or NaN.
Value sign_or_nan(const Value& x);

/// As `cast`, but a float that is too large for a type without infinities becomes NaN.
Value cast_overflowing(const Value& x, DType dtype);
/// As `cast`, but what lies beyond the type's finite range becomes the nearest end of it.
Value cast_saturating(const Value& x, DType dtype);
/// x in f32 if it is a narrower float, for arithmetic that is to be rounded only at its end.
Value widened(const Value& x);
/// 0, 1, ..., count - 1.
Value indices_up_to(const Size& count, DType dtype = DType::kI64);

/// The size, if the value is what `to_value` makes of one in i64.
std::optional<Size> size_held_by(const Value& value);

/// The one number that fills a value: a constant of one element, under any views.
std::optional<Scalar> filling(const Value& value);
/// Whether a float value is filled with this number, to the precision of f32.
bool is_filled_with(const Value& value, double number);

inline bool is(const Value& value, ScalarOp op) { return value.node().op->scalar == op; }

}  // namespace spool::ops
