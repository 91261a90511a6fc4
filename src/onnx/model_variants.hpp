#pragma once

#include <spool/model_session.hpp>

#include <list>
#include <mutex>

#include "core/cancel.hpp"
#include "onnx/model_compiler.hpp"
#include "onnx/model_ports.hpp"

namespace spool::detail {

/// The sessions behind a `ModelSession`, one for each tape, and which of them serves a call. The
/// methods are as those of that class.
class ModelVariants {
 public:
  ModelVariants(const Tape& tape, SessionOptions options);
  ModelVariants(onnx::Source source, SessionOptions options, const CompileOptions& compile);

  static ModelVariants& of(ModelSession& session) { return *session.variants_; }

  NamedTensors call(const std::string& function, const NamedTensors& given,
                    const std::vector<std::string>& wanted);
  void reset();
  void break_at(const std::string& where, Session::Breakpoint breakpoint);
  void unbreak(const std::string& where);

  // These leave out what the last call's tape keeps only for that call or for a breakpoint.
  Tape tape();
  Tape tape_for(NamedTensors& given);
  void save(const std::filesystem::path& path);

  /// That of the last call.
  std::shared_ptr<Session> current();

  onnx::ModelPorts ports;
  std::map<std::string, std::string> metadata;
  Canceller canceller;

 private:
  struct Variant {
    std::string key;              ///< Of its binding.
    std::set<std::string> inner;  ///< The values that it keeps because a call asked for them.
    CompileOptions options;       ///< Without those.
    std::shared_ptr<Session> session;
    bool is_plain;              ///< Whether its tape keeps nothing but what the options do.
    std::optional<Tape> plain;  ///< What the options alone give, once that has been compiled.
  };

  std::unique_lock<std::timed_mutex> enter();
  /// Throws why there is none.
  Variant& latest();
  Tape plain_tape();

  void adopt(const Tape& tape);
  /// Compiles the model as it is, or learns why it cannot be.
  void start();
  /// Compiles the last variant for the present breakpoints, and drops the others.
  void start_over();
  Variant open(std::string key, std::set<std::string> inner,
               onnx::ModelCompiler::Compiled compiled) const;
  /// The session for a call, which is left with the inputs that it takes. If this throws, the state
  /// is where it was.
  std::shared_ptr<Session> select(NamedTensors& call, const std::set<std::string>& inner);

  SessionOptions options_;
  onnx::ModelBreakpoints breakpoints_;
  std::optional<onnx::ModelCompiler> compiler_;  ///< Nothing for a tape.
  bool may_vary_ = false;                        ///< Whether a call's inputs may need another tape.
  std::optional<NeedsBinding> unbound_;
  std::list<Variant> kept_;  ///< The last used comes first, and has the state.
  std::timed_mutex mutex_;
};

}  // namespace spool::detail
