#pragma once

#include <spool/ops.hpp>

#include "graph/node.hpp"

namespace spool::ops {

/// Over the last axis; with the flag "log", its logarithm.
extern const Op kSoftmax;

}  // namespace spool::ops
