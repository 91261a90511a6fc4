// What `compile --weights` tells of its work.
#pragma once

#include "cli/inputs.hpp"

namespace spool::cli {

/// Compiles the call's model with `options.weights`, and prints the size that this saves. If the
/// call has inputs, also prints how far each output then is from that of the plain tape.
Tape compile_shrunk(const Call& call, const CompileOptions& options);

}  // namespace spool::cli
