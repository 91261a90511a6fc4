#pragma once

#include "train/feed.hpp"
#include "train/run_state.hpp"

namespace spool::train {

/// What a call of `fit` is to do, with its defaults settled.
struct RunPlan {
  /// Refuses settings, data and paths that would fail later. It changes the trainer only to restore
  /// a checkpoint that is to be resumed.
  static RunPlan of(TrainerState& trainer, Feed::Data data, const FitOptions& options);

  Feed training;
  std::optional<Feed> validation;
  Preparation preparation;
  RunState state;
  bool goes_on;  ///< With the last run; otherwise this is a new one.
};

}  // namespace spool::train
