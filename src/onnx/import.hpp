#pragma once

#include <spool/compile.hpp>

#include "onnx/model.hpp"

namespace spool::onnx {

/// Initialisers become weights, also those that the model lists as inputs, and optional inputs are
/// absent, unless `options.inputs` declares them. The refusal lists every problem, and is a
/// `NeedsBinding` if that is all they need.
Graph import_model(const Model& model, const CompileOptions& options);

}  // namespace spool::onnx
