// What the commands that compile a training tape share.
#pragma once

#include <spool/training_tape.hpp>

#include "cli/command.hpp"

namespace spool::cli {

/// The options that go into a training tape. One that is not given is empty.
struct Recipe {
  std::string loss;
  std::optional<double> label_smoothing;
  Numbers class_weights;
  std::optional<std::int64_t> ignore_index;
  std::optional<std::int64_t> class_axis;
  std::string optimizer;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::string schedule;
  std::optional<double> warmup;
  std::optional<std::int64_t> schedule_steps;
  std::optional<double> schedule_floor;
  std::optional<double> clip_value;
  std::optional<double> clip_norm;
  std::optional<std::int64_t> accumulate;
  std::vector<std::string> trainable;
  std::optional<std::int64_t> lora;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::optional<std::int64_t> seed;

  Options options();
  bool has_cross_entropy() const { return loss.empty() || loss == "cross_entropy"; }
  /// Its metadata lists what was given, for `Recipe::check`.
  TrainOptions settings(CompileOptions compile);
  /// Refuses an option that the tape was compiled without, or with another value for. The learning
  /// rate and the seed are state, and may differ.
  void check(const Tape& tape, const std::string& path);
};

}  // namespace spool::cli
