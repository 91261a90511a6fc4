#pragma once

#include <spool/compile.hpp>

#include <memory>

namespace spool {
namespace detail {
class ModelVariants;
}

/// A port as its model declares it, which may say less than a tape's would.
struct ModelPort : Port {
  bool has_rank = true;      ///< If not, `shape` is empty and says nothing.
  bool is_optional = false;  ///< Whether ONNX declares it as an optional.
};

/// A session on a tape or an ONNX model, whichever the contents are. Many threads may call it.
///
/// A model is compiled at once if it can be. One tape does not always serve every call that ONNX
/// allows, so the model is compiled again for a call that
///  - brings new values for what `NeedsBinding` asks for,
///  - feeds an optional input or an overridable initialiser,
///  - asks for an inner value among its outputs, or
///  - gives different sizes to axes that the model calls by one name.
/// The last few tapes are kept. Like a tape's, a model's file must not be rewritten in place.
class SPOOL_API ModelSession {
 public:
  explicit ModelSession(const std::filesystem::path& path, const SessionOptions& options = {},
                        const CompileOptions& compile = {});
  /// Copies the bytes.
  explicit ModelSession(std::span<const std::byte> bytes, const SessionOptions& options = {},
                        const CompileOptions& compile = {});
  explicit ModelSession(const Tape& tape, const SessionOptions& options = {});
  ModelSession(ModelSession&&) noexcept;
  ModelSession& operator=(ModelSession&&) noexcept;
  ~ModelSession();

  // As those of `Session`. `bind`, `global` and `set_global` need a tape, as `tape` does.
  NamedTensors run(const NamedTensors& inputs, const std::vector<std::string>& outputs = {}) {
    return call("predict", inputs, outputs);
  }
  NamedTensors call(const std::string& function, const NamedTensors& inputs = {},
                    const std::vector<std::string>& outputs = {});
  void reset();
  void bind(const std::string& name, Session::Import import);
  void break_at(const std::string& where, Session::Breakpoint breakpoint);
  void unbreak(const std::string& where = {});
  Tensor get_global(const std::string& name) const;
  void set_global(const std::string& name, const Tensor& value);

  /// The calls that are under way throw `Cancelled`, also while they compile, and later ones are
  /// spared. It does not wait for them. For any thread, or a signal handler.
  void cancel() noexcept;

  /// What a call of "predict" takes and gives without naming more: the state is left out.
  const std::vector<ModelPort>& inputs() const;
  const std::vector<ModelPort>& outputs() const;
  /// The initialisers that a call may feed, since the model lists them among its inputs.
  const std::vector<ModelPort>& overridable_initializers() const;
  const std::map<std::string, std::string>& metadata() const;

  /// The tape of the last call, or else the one made at the start. If there is neither, throws the
  /// `NeedsBinding` that says why.
  Tape tape() const;
  /// Writes that tape with the session's present globals, whole or not at all.
  void save(const std::filesystem::path& path) const;

 private:
  friend class detail::ModelVariants;

  std::unique_ptr<detail::ModelVariants> variants_;
};

}  // namespace spool
