// Finds the first step, between a model and its results on a device, that changes the numbers.
#pragma once

#include <spool/training_tape.hpp>

#include "inspect/check/report.hpp"
#include "onnx/source.hpp"

namespace spool::check {

struct Settings {
  NamedTensors inputs{};  ///< By name. Each function takes those that it has.
  /// If they are made up, how: "on seeded inputs, with ...". A stage's refusal begins with it.
  std::optional<std::string> seeded{};
  /// Some outputs of one function, which must agree with these after every stage.
  NamedTensors golden{};
  /// The one to check. By default the tape's first, and each other that the inputs serve.
  std::string function{};
  std::string device = "cpu";
  std::size_t threads = 0;
  Tolerance tolerance{};
  CompileOptions compile{};
  /// Makes it a training tape. Its own `compile` is then the one that counts.
  std::optional<TrainOptions> training{};
  /// Is told of each stage when that has ended.
  std::function<void(const Stage&)> on_stage{};
};

/// Takes each function through its stages, and stops at the first value that differs. A tape has
/// only the last two. Each function starts from the tape's own globals. Refuses what compiling or
/// calling the model would, and names the stage.
Report run(const onnx::Source& model, const Settings& settings);

}  // namespace spool::check
