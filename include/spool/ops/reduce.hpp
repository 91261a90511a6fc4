// Reductions and scans.
//
// Without an axis, they are over all elements. A reduced axis goes, and its name with it, unless
// `keepdims` leaves it with size 1. Narrow floats are summed in f32. Positions are i64.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// The sum, in the type of x; bools are counted in i64. Of nothing it is 0.
SPOOL_API Value sum(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The product. Of nothing it is 1.
SPOOL_API Value prod(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The mean; f32 for integers.
SPOOL_API Value mean(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The middle element in sorted order, or the mean of the two; f32 for integers. NaN if there is
/// one, and of nothing.
SPOOL_API Value median(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The greatest, or NaN if there is one. Of nothing it is the least value of the type. Also called
/// `max`.
SPOOL_API Value amax(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The least, or NaN if there is one. Of nothing it is the greatest value of the type. Also called
/// `min`.
SPOOL_API Value amin(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// Whether no element is zero.
SPOOL_API Value all(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// Whether some element is not zero.
SPOOL_API Value any(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// How many elements are not zero.
SPOOL_API Value count_nonzero(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// log(sum(exp(x))), without overflow.
SPOOL_API Value logsumexp(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The square root of the sum of the squares.
SPOOL_API Value norm(const Value& x, const AxisRefs& axis = {}, bool keepdims = false);
/// The squared distances from the mean, summed and divided by their number less `ddof`.
SPOOL_API Value var(const Value& x, const AxisRefs& axis = {}, bool keepdims = false,
                    std::int64_t ddof = 0);
/// The square root of `var`. Also called `std`.
SPOOL_API Value stddev(const Value& x, const AxisRefs& axis = {}, bool keepdims = false,
                       std::int64_t ddof = 0);

/// Elements, and their positions.
struct Found {
  Value values;
  Value indices;
};

/// The position of the first greatest element, or of the first NaN. An empty axis is refused.
SPOOL_API Value argmax(const Value& x, const std::optional<AxisRef>& axis = {},
                       bool keepdims = false);
/// The position of the first least element, or of the first NaN. An empty axis is refused.
SPOOL_API Value argmin(const Value& x, const std::optional<AxisRef>& axis = {},
                       bool keepdims = false);
/// `amax` and `argmax`.
SPOOL_API Found max_with_index(const Value& x, const std::optional<AxisRef>& axis = {},
                               bool keepdims = false);
/// `amin` and `argmin`.
SPOOL_API Found min_with_index(const Value& x, const std::optional<AxisRef>& axis = {},
                               bool keepdims = false);
/// Element by element, (v1, i1) if v1 ≥ v2 or v1 is NaN, and otherwise (v2, i2). To merge the
/// results of two tiles, pass the earlier first.
SPOOL_API Found argmax_merge(const Value& v1, const Value& i1, const Value& v2, const Value& i2);
/// As `argmax_merge`, with v1 ≤ v2.
SPOOL_API Found argmin_merge(const Value& v1, const Value& i1, const Value& v2, const Value& i2);

/// The running sum, each element included. Bools and narrow integers give 64 bits.
SPOOL_API Value cumsum(const Value& x, const std::optional<AxisRef>& axis = {});
/// The running product, in the types of `cumsum`.
SPOOL_API Value cumprod(const Value& x, const std::optional<AxisRef>& axis = {});
/// The differences between neighbours, taken n times.
SPOOL_API Value diff(const Value& x, std::int64_t n = 1, const AxisRef& axis = -1);

}  // namespace spool
