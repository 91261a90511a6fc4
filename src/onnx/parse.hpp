#pragma once

#include "core/file.hpp"
#include "onnx/external_data.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// Accepts any bytes, and refuses those that are not a model or that pass a limit. Tensors share
/// them where alignment allows.
Model parse_model(const SharedBytes& file, const ExternalData& external = ExternalData());

}  // namespace spool::onnx
