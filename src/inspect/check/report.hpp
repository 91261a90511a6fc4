// What a check finds, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "inspect/check/comparison.hpp"

namespace spool::check {

/// One step on the way from a model to its results on a device.
struct Stage {
  enum class Kind : std::uint8_t {
    kImport,    ///< The graph before any pass.
    kPass,      ///< Against the graph before it.
    kGenerate,  ///< The tape on the reference device, against the last graph.
    kKernels,   ///< Each launch on the chosen device, against its reference loop.
    kRun,       ///< A whole call there, against that which went a launch at a time.
  };

  /// Empty for the first passes of a training tape, whose functions are still one graph.
  std::string function;
  Kind kind;
  std::string name;  ///< The pass's, or else "import", "generate", "kernels" or "run".

  std::size_t compared = 0;  ///< Tensors. None, for a pass that has changed nothing.
  double error = 0;          ///< Their largest `Comparison::relative_error`.
  /// Likewise, how far the function's results have now moved from those before any pass.
  std::optional<double> drift{};
  /// Likewise, how far they are from the golden ones.
  std::optional<double> golden_error{};
  bool agrees = true;

  /// Counts a tensor.
  void add(const Comparison& comparison) {
    ++compared;
    error = std::max(error, comparison.relative_error);
  }
};

/// The first value that differs, which belongs to the last stage.
struct Finding {
  std::string value;  ///< Empty if the model has no name for it.
  Tensor expected;
  Tensor actual;
  Comparison comparison;
  std::string operation{};           ///< Empty for a result of the function.
  std::vector<std::string> nodes{};  ///< Those of the model that the operation does work for.
  NamedTensors operands{};
  std::optional<std::size_t> offset{};  ///< Of the launch in its function.
  bool is_golden = false;               ///< Whether `expected` is the user's.
};

struct Report {
  struct Omission {
    std::string function;
    std::string why;
  };

  /// What a golden output is held to.
  struct Allowance {
    std::string output;
    double relative;
    double absolute;
  };

  std::vector<Stage> stages;
  std::vector<Allowance> allowances;
  /// What the agreement of the stages does not show on these inputs, in sentences.
  std::vector<std::string> warnings;
  std::vector<Omission> omitted;  ///< The functions that could not be called.
  std::optional<Finding> finding;
};

}  // namespace spool::check
