#pragma once

#include "core/file.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// Accepts any bytes, and refuses those that are not a model or that pass a limit. Tensors share
/// them where alignment allows. External data is found beside `path`, and mapped; without one it is
/// unsupported.
Model parse_model(const SharedBytes& file,
                  const std::optional<std::filesystem::path>& path = std::nullopt);

}  // namespace spool::onnx
