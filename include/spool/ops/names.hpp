// Naming axes.
//
// None of these moves an element or costs anything at run time.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// x with these names for its axes, in their order. An empty one leaves its axis without.
SPOOL_API Value with_axes(const Value& x, const Names& axes);
/// x without names, for arithmetic by position.
SPOOL_API Value without_axes(const Value& x);
/// x with new names for some of its axes. All change at once, so two may be swapped.
SPOOL_API Value rename(const Value& x, const ByName<std::string>& names);
/// One axis as several, the last varying fastest. One size may be -1, for the rest. To cut x into
/// parts, as NumPy's `split` does, use `array_split`.
SPOOL_API Value split(const Value& x, const AxisRef& axis, const Dims& into);
/// Several axes as one that is called `into`, the last varying fastest. They are first brought
/// together, at the place of the earliest; if they were apart or in another order, that is a copy.
SPOOL_API Value merge(const Value& x, const AxisRefs& axes, const std::string& into = "");

}  // namespace spool
