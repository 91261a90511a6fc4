#pragma once

#include <spool/ops/random.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// x times `factors`, except in the "predict" of a training tape, where it is x.
Value dropout(const Value& x, const Value& factors);

}  // namespace spool::ops
