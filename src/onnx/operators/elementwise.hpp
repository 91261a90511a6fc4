#pragma once

#include <spool/graph.hpp>

namespace spool::onnx {

/// GELU's approximation by a hyperbolic tangent.
Value gelu_tanh(const Value& x);

}  // namespace spool::onnx
