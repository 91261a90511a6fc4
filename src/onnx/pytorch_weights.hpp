// PyTorch's exporters copy a weight that they fold, and merge weights that happen to be equal. That
// is all one to inference, but not to training.
#pragma once

#include <spool/compile.hpp>

#include "onnx/editing.hpp"
#include "onnx/weight_notes.hpp"

namespace spool::onnx {

struct Restored {
  bool has_changed = false;
  WeightNotes notes;
};

/// Edits a model of PyTorch's, which imports and has no external data, so that each parameter of
/// the module is one initialiser, as far as the file tells. It computes the same as before.
/// Initialisers that the options replace are left alone.
Restored restore_parameters(Proto& model, const CompileOptions& options);

}  // namespace spool::onnx
