#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// Turns as many pairs of features, on the last axis of x, as the tables have angles on theirs. A
/// pair is two neighbours if `interleaved`, and otherwise one feature from each half of those that
/// turn. The tables broadcast to x on the other axes.
Value turn_pairs(const Value& x, const Value& cosines, const Value& sines, bool interleaved);

}  // namespace spool::ops
