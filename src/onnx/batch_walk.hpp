// Following the batch through a model, and mending the constants that hold its size.
#pragma once

#include "onnx/batch_check.hpp"
#include "onnx/batch_guesses.hpp"
#include "onnx/editing.hpp"

namespace spool::onnx {

/// Edits `proto`, which parses as `model`, so that each value has the batch in one axis or in none.
/// `inputs` are the fixed ones. Gives the values that are left to be compared, in order: none if
/// nothing was edited and no node can mix examples. A refusal names the node.
std::vector<Probe> follow_batch(Proto& proto, const Model& model, const Values& inputs,
                                const Batch& batch, const CompileOptions& options,
                                Guesses& guesses);

}  // namespace spool::onnx
