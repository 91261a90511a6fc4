// What is saved of a check that has failed.
#pragma once

#include "inspect/check/check.hpp"

namespace spool::check {

inline constexpr const char* kSavedTensors = "tensors.npz";
inline constexpr const char* kSavedModel = "model.onnx";
inline constexpr const char* kSavedInputs = "inputs.npz";
inline constexpr const char* kSavedGolden = "golden.npz";

struct Evidence {
  std::vector<std::string> files;
  std::size_t nodes = 0;      ///< In the saved model's main graph.
  std::size_t all_nodes = 0;  ///< In the original's.
  /// Whether the saved model is a part that fails by itself, without training and with no binding.
  /// Otherwise it is the whole, and fails with the settings that the original had.
  bool is_cut = false;
};

/// Writes the tensors of the report's finding and the inputs to a folder, which it makes. For an
/// ONNX model it also cuts out ever more around the finding, until that fails at the same stage,
/// and then drops the nodes that it can do without.
Evidence save_evidence(const onnx::Source& model, const Settings& settings, const Report& report,
                       const std::filesystem::path& folder);

}  // namespace spool::check
