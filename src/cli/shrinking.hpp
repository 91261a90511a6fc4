// What `compile --weights` tells of its work.
#pragma once

#include "cli/inputs.hpp"

namespace spool::cli {

/// Compiles the model with `options.weights`, and prints the size that this saves. If the call has
/// inputs, also prints how far each output then is from that of the plain tape.
Tape shrink_and_report(const onnx::Source& source, const Call& call, const CompileOptions& options);

}  // namespace spool::cli
