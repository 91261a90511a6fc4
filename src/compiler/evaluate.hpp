#pragma once

#include "graph/node.hpp"

namespace spool {

/// The elements of values that depend only on constants. There is no second way to execute: this
/// compiles them to a tape and runs it on the CPU.
std::vector<Tensor> evaluate(const Values& values);

}  // namespace spool
