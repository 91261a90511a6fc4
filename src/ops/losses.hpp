#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// What each label counts for in `cross_entropy`, which divides by their sum.
Value label_weights(const Value& labels, const Value& weight, std::int64_t ignore_index,
                    DType dtype);

}  // namespace spool::ops
