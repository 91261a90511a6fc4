#pragma once

#include <spool/model_session.hpp>

#include "onnx/binder.hpp"

namespace spool::onnx {

/// What "predict" takes and gives, as a `ModelSession` describes it: without the state.
struct ModelPorts {
  static ModelPorts of(const Session& session);
  /// As the model declares them, and as far as it has been `compiled`, which may be null.
  static ModelPorts of(const Model& model, const Binder& binder, const vm::Links& state,
                       const Session* compiled);

  /// Each input that has no name gets that of its position.
  NamedTensors with_names(NamedTensors given) const;

  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  std::vector<ModelPort> initializers;
  std::set<std::string> output_names;  ///< A model's, with those of the state.
};

}  // namespace spool::onnx
