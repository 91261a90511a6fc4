#pragma once

#include <spool/ops/random.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

struct Dropped {
  Value result;  ///< In the "predict" of a training tape, it is x.
  Value kept;    ///< Bools.
};

/// Zeroes each element of x by `chance`, an f32[] that is rounded to a multiple of 2^-16, and
/// multiplies the others by `factor`, of rank 0.
Dropped dropout(const Value& x, const Value& chance, const Value& factor, const Operand& key,
                const Operand& counter);

}  // namespace spool::ops
