// Element types.
//
// The result has the operand's names.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Which of its two neighbours in the target type a number becomes.
enum class Rounding : std::uint8_t {
  kDefault,  ///< Toward 0 from a float to an integer, and otherwise as `rint`.
  kRint,     ///< The nearest, ties to even.
  kRound,    ///< The nearest, ties away from 0.
  kFloor,    ///< Toward -∞.
  kCeil,     ///< Toward +∞.
  kTrunc,    ///< Toward 0.
  kOdd,      ///< The one whose last bit is 1.
};

/// x in another type. An integer that is out of range keeps its low bits or, with `saturate`,
/// becomes the nearest end; NaN gives 0, and an infinity always the nearest end. A float overflows
/// as IEEE 754 says for the rounding, unless it is to saturate or its type has no infinity. Also
/// called `astype`.
SPOOL_API Value cast(const Value& x, DType dtype, Rounding rounding = Rounding::kDefault,
                     bool saturate = false);
/// The same bits as another type. If its width differs, so does the size of the last axis.
SPOOL_API Value bitcast(const Value& x, DType dtype);

}  // namespace spool
