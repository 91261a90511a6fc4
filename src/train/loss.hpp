#pragma once

#include <spool/training_tape.hpp>

namespace spool::train {

/// A model with its loss.
struct Objective {
  Objective(const Graph& model, const TrainOptions& options);

  /// It has one input more than the model, the target, and after the model's outputs these:
  /// "loss" and "weight", both f32[], and for a loss of classes "correct" and "counted", both
  /// i64[]. The weight is what the loss is a mean over, so it says how batches are to be joined.
  Graph graph;
  std::map<std::string, std::string> metadata;
};

}  // namespace spool::train
