#pragma once

#include <spool/training_tape.hpp>

#include "onnx/weight_notes.hpp"

namespace spool::train {

struct Adapted {
  Graph graph;
  /// The new weights, "NAME.lora_a" and "NAME.lora_b". The second starts as zeros.
  std::vector<std::string> adapters;
  /// Each weight that has adapters, by name, with them added, in the weight's own type and layout.
  std::map<std::string, Value> merged;
};

/// The model, which has no names on its axes, with adapters on any weights but those `spared`.
/// `notes` are as for `make_globals`.
Adapted add_adapters(const Graph& model, const Lora& lora, const std::vector<std::string>& spared,
                     std::uint64_t seed, const onnx::WeightNotes& notes);

}  // namespace spool::train
