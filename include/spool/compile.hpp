#pragma once

#include <spool/graph.hpp>
#include <spool/runtime.hpp>

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace spool {

struct CompileOptions {
  /// Fixes free sizes by name, as in {"batch", 1}. A name that no input has is refused.
  std::map<std::string, std::int64_t> dims{};
  /// Without it, only the passes that every tape needs are run.
  bool optimize = true;
  /// Fixes inputs of an ONNX model, or replaces initialisers. The tape does not take them.
  NamedTensors constants{};
  /// Declares inputs of an ONNX model, in the place of what it says. That gives a rank to an input
  /// without one, and makes the tape take an optional input or an overridable initialiser.
  std::map<std::string, Type> inputs{};
  /// Free text for the tape to carry, besides what an ONNX model has.
  std::map<std::string, std::string> metadata{};
  /// Passes to leave out, by name. One that is unknown, or that every tape needs, is refused.
  std::vector<std::string> skip_passes{};
  /// Inner values that become further outputs: their names, in which `*` stands for any text. One
  /// inside a branch or a loop stays in a register, for breakpoints. Matching nothing is refused.
  std::vector<std::string> keep{};
  /// How the constant weights of products, and tables of embeddings, are stored: "f16", "bf16",
  /// "int8", "int4" or "mxfp4". If empty, they stay as the model has them.
  std::string weights{};
};

struct NamedFunction {
  std::string name;
  Graph graph;
};

/// The refusal of a model that picks axes or decides a rank by what only a call would tell. Once
/// these are among the options it gets further, and may then name more.
class SPOOL_API NeedsBinding : public Error {
 public:
  using Error::Error;

  std::set<std::string> constants;  ///< The inputs whose elements are needed.
  std::set<std::string> dims;       ///< The free sizes whose values are needed.
  std::set<std::string> inputs;     ///< The inputs whose ranks are needed.
};

/// Reads an ONNX model. The refusal lists everything that is not supported. Bytes are copied, and
/// cannot have external data. A file is mapped, and must not be rewritten while the graph lives.
SPOOL_API Graph import_onnx(const std::filesystem::path& path, const CompileOptions& options = {});
SPOOL_API Graph import_onnx(std::span<const std::byte> bytes, const CompileOptions& options = {});

/// A tape whose function "predict" computes the graph. On one kind of processor, the same input
/// gives the same bytes.
SPOOL_API Tape compile(const Graph& graph, const CompileOptions& options = {});
/// A tape with several functions, which store the weights that they share once.
SPOOL_API Tape compile(const std::vector<NamedFunction>& functions,
                       const CompileOptions& options = {});
/// Imports an ONNX file and compiles it.
SPOOL_API Tape compile(const std::filesystem::path& onnx, const CompileOptions& options = {});

/// Loads a tape or compiles an ONNX model, whichever the contents are. For a tape it refuses the
/// options that would change what that computes, and ignores `optimize`, `skip_passes` and
/// `metadata`.
SPOOL_API Tape open_model(const std::filesystem::path& path, const CompileOptions& options = {});
SPOOL_API Tape open_model(std::span<const std::byte> bytes, const CompileOptions& options = {});

/// The elements of values that depend on no input, computed at once on "cpu". The tapes of the
/// latest graphs are kept, so the same operations on other elements are not compiled again.
SPOOL_API std::vector<Tensor> evaluate(const Values& values);

/// The gradient of the float `y` with respect to each of `xs`, with the names of its axes. It is
/// more graph, and has gradients of its own. `y` is of rank 0, or else what is differentiated is
/// the sum of `y * seed`. One that passes through a branch or a loop must be taken inside `trace`.
SPOOL_API Values grad(const Value& y, const Values& xs, const Value& seed = {});

}  // namespace spool
