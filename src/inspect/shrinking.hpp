// What `CompileOptions::weights` saves, and what it costs.
#pragma once

#include "onnx/source.hpp"

namespace spool {

struct ShrunkTape {
  Tape tape;
  std::size_t plain_bytes = 0;  ///< Of its weights, had they stayed as the model has them.
  std::size_t bytes = 0;
};

/// As `source.compile`.
ShrunkTape compile_shrunk(const onnx::Source& source, const onnx::Model& model,
                          const CompileOptions& options);

/// How far a result is from the exact one. Each is NaN if only one side has a NaN somewhere.
struct ResultError {
  /// The two have one shape.
  ResultError(const Tensor& actual, const Tensor& exact);

  double largest = 0;
  double over_largest_element = 0;
  double rms_over_rms = 0;
};

}  // namespace spool
