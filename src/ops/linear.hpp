#pragma once

#include <spool/ops/network.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// An operand that has just these axes of x, bare and in that order. They are found by name, unless
/// either side has none. Nothing broadcasts: sizes that may differ are checked at run time.
Value fitted(const Value& operand, const Value& x, const Ints& axes);

/// The axis of x that has the name of this axis of a weight; if that has none, the `fallback`.
std::int64_t axis_read_by(const Value& weight, std::int64_t axis, const Value& x,
                          std::int64_t fallback);

/// For each of these axes of a weight, the axis of x that has its name. The rest read the last axes
/// of x. One that has a name may do so only if that axis has none, and is of its size.
Ints axes_read_by(const Value& weight, const Ints& axes, const Value& x);

/// Refuses an input whose element type is not that of each weight. Any may be no value.
void expect_type_of(const Values& weights, const Value& x);

/// The last `count` axes of x.
Ints last_axes(const Value& x, std::size_t count);
/// The axes of x that are not listed, in their order.
Ints other_axes(const Value& x, const Ints& listed);

inline bool has_axis(const Value& x, std::string_view name) {
  return !name.empty() && find_axis(x.type().axes, name);
}

inline const std::string& name_of(const Value& x, std::int64_t axis) {
  return x.type().axes[resolve_axis(axis, x.rank())].name;
}

}  // namespace spool::ops
