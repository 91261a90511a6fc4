#pragma once

#include <spool/compile.hpp>

#include "onnx/model.hpp"
#include "vm/feedback.hpp"

namespace spool::onnx {

/// Decides what a model must be compiled with to serve a call. Not for several threads at once.
class Binder {
 public:
  /// What one call adds to the options. Its constants share the call's memory.
  struct Binding {
    NamedTensors constants;
    std::map<std::string, std::int64_t> dims;
    std::map<std::string, Type> inputs;

    /// Equal for bindings that compile to the same tape.
    std::string key() const;
  };

  /// One of the graph's inputs that the options leave to the calls, as they leave it.
  struct Input {
    std::string name;
    Type type;
    bool has_rank = true;
    bool is_optional = false;
    bool is_initializer = false;
    bool is_state = false;

    bool is_required() const { return !is_optional && !is_initializer && !is_state; }
  };

  Binder(const Model& model, CompileOptions options);

  const std::vector<Input>& inputs() const { return inputs_; }
  /// Whether any call could need more than the options give.
  bool may_vary() const;

  /// Calls may leave this input out.
  void mark_as_state(const std::string& name);
  /// Exporters often give a cache's length the name of the new tokens' length. Gives each that
  /// grows in this compiled function a size of its own, and returns whether there was any.
  bool untie_lengths(const tape::Signature& signature, const vm::Links& links);
  /// Binds these too from now on. Returns whether any is new.
  bool learn(const NeedsBinding& needs);

  /// Refuses a call that leaves out a required input, has an unknown one, or has one that
  /// contradicts the model.
  Binding bind(const NamedTensors& call) const;
  /// The result owns its memory.
  CompileOptions options(const Binding& binding) const;

 private:
  void check(const NamedTensors& call) const;
  /// Whether an input that is not state has this free size.
  bool is_tied(const Size& size) const;
  /// Gives an axis a size of its own.
  void untie(const std::string& name, std::size_t axis);

  CompileOptions options_;
  std::vector<Input> inputs_;
  NeedsBinding needed_{""};
};

}  // namespace spool::onnx
