#pragma once

#include "onnx/binder.hpp"
#include "onnx/model_breakpoints.hpp"

namespace spool::onnx {

/// Compiles one ONNX model as often as a `ModelSession` needs. Not for several threads at once.
class ModelCompiler {
 public:
  struct Compiled {
    CompileOptions options;  ///< Without what is kept only to be looked at.
    Tape tape;
    bool is_plain;  ///< Whether nothing is, so that those options give this very tape.
  };

  /// `state` is as in `SessionOptions`. The breakpoints must outlive this.
  ModelCompiler(Source source, const CompileOptions& options, const vm::Links& state,
                ModelBreakpoints& breakpoints);

  Binder& binder() { return binder_; }
  /// The state, with its patterns resolved.
  const vm::Links& links() const { return links_; }

  /// Parses it again if it has been let go.
  const Model& model();
  /// From now on it is held only while it is compiled. Most models are seldom compiled again, and
  /// should not cost their size twice.
  void let_model_go();

  // These keep the inner values, and those that the breakpoints name.
  Compiled compile(const Binder::Binding& binding, const std::set<std::string>& inner);
  Compiled compile(const CompileOptions& options, const std::set<std::string>& inner);

  /// With nothing but these options.
  Tape compile_plain(const CompileOptions& options);

 private:
  /// Runs `work`, which may parse the model, and then lets that go unless it is held.
  template <class Work>
  auto with_model(const Work& work);
  void forget_model();

  Source source_;
  std::optional<Model> model_;
  bool holds_model_ = true;
  Binder binder_;
  vm::Links links_;
  ModelBreakpoints& breakpoints_;
};

}  // namespace spool::onnx
