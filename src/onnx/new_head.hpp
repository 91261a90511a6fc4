// Giving a model another last layer. docs/export.md says which layer that is.
#pragma once

#include <spool/compile.hpp>

#include "onnx/editing.hpp"

namespace spool::onnx {

struct Headed {
  Model model;
  Graph graph;
  std::vector<std::string> weights;  ///< Of the new layer.
};

/// Edits `proto`, which imports and has no external data, so that its first output comes from a
/// fresh layer with so many outputs. The types that it declares for its outputs are left to the
/// caller.
Headed replace_head(Proto& proto, std::int64_t outputs, std::uint64_t seed,
                    const CompileOptions& options);

}  // namespace spool::onnx
