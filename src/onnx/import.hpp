#pragma once

#include <spool/compile.hpp>

#include "onnx/model.hpp"

namespace spool::onnx {

inline constexpr std::int64_t kNewestOpset = 27;

/// Initialisers become weights, also those that the model lists as inputs.
Graph import_model(const Model& model, const CompileOptions& options);

}  // namespace spool::onnx
