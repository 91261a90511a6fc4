// Exporters fix the size of the batch unless they are told not to, and write it into constants.
#pragma once

#include <spool/compile.hpp>

#include "onnx/editing.hpp"

namespace spool::onnx {

/// Whether all inputs have one fixed first size, and the options say nothing of sizes.
bool has_fixed_batch(const Graph& graph, const CompileOptions& options);

/// Edits `proto`, which has no external data and imports as `fixed`, so that it takes a batch of
/// any size, and gives what it then imports as. That has been checked against `fixed`. A refusal
/// names the node, and leaves `proto` as it was. The types that it declares for its inputs and
/// outputs are those of the result.
Graph free_batch(Proto& proto, const Graph& fixed, const CompileOptions& options);

}  // namespace spool::onnx
