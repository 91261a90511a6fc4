#pragma once

#include "graph/node.hpp"
#include "inspect/check/report.hpp"
#include "tape/program.hpp"

namespace spool::check {

/// The outputs that the user expects of one function. They come from another runtime, and the
/// rounding of the whole model lies between, so the default tolerance is wider than a stage's.
class Golden {
 public:
  /// They are of "predict" if that has them all, and otherwise of the first function that does.
  /// Refuses them if none does. `outputs` may be empty, and must outlive this.
  Golden(const NamedTensors& outputs, std::span<const tape::Signature> functions,
         const Tolerance& tolerance);

  /// If this is their function, settles each one's tolerance by the types that lead to it.
  void allow_for(const std::string& function, const Graph& graph);
  void allow_for(const tape::Program& program, const tape::Function& function);
  const std::vector<Report::Allowance>& allowances() const { return allowances_; }

  /// Gives the first that differs, if the stage is of their function, and notes the error there.
  std::optional<Finding> compare_with(const NamedTensors& results, Stage& stage) const;

 private:
  void allow(const NamedTensor& output, double default_relative);

  const NamedTensors& outputs_;
  Tolerance tolerance_;
  std::optional<std::string> function_;
  std::vector<Report::Allowance> allowances_;
};

}  // namespace spool::check
