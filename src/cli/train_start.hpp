// Where `spool train` starts from: an ONNX file, a training tape, or its own checkpoint.
#pragma once

#include <spool/train.hpp>

#include "cli/bindings.hpp"
#include "cli/recipe.hpp"

namespace spool::cli {

struct TrainStart {
  /// Opens the data for a model with these inputs.
  using OpenData = std::function<SharedDataset(std::span<const Port>, Targets)>;

  std::string model;
  std::string checkpoint;
  bool resume = false;
  std::optional<std::size_t> new_head;  ///< 0 for one that fits the data.
  Recipe recipe;
  Bindings bindings;

  /// Refuses to replace a run that has not ended, and options that a tape was not compiled with.
  /// The data is opened only if a new head is to fit it.
  Trainer open(const SessionOptions& session, const OpenData& open_data);
};

}  // namespace spool::cli
