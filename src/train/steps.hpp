#pragma once

#include <spool/training_tape.hpp>

#include "train/weights.hpp"

namespace spool::train {

/// The functions of a training tape that have a backward pass.
struct Steps {
  /// `forward` gives the loss and its weight, as an `Objective` does, and assigns the running
  /// statistics. Refuses a loss that depends on no parameter.
  Steps(const Graph& forward, const std::vector<Parameter>& parameters,
        const TrainOptions& options);

  Graph gradients;
  Graph step;
  /// Its further input, "counts", is 1, or 0 on a rank that has no batch of its own.
  Graph step_together;
  std::optional<Graph> accumulate;
};

}  // namespace spool::train
