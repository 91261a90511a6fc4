// The public ways from a file or from bytes to a graph or a tape.
#include "compiler/pipeline.hpp"
#include "core/text.hpp"
#include "onnx/import.hpp"
#include "onnx/parse.hpp"
#include "onnx/source.hpp"
#include "tape/file.hpp"

namespace spool {
namespace onnx {
namespace {

/// As `with_context`, but a `NeedsBinding` stays one.
template <class Body>
auto explain(const std::string& context, const Body& body) {
  try {
    return body();
  } catch (NeedsBinding& needs) {
    static_cast<Error&>(needs) = Error(fmt::format("{}: {}", context, needs.what()));
    throw;
  } catch (const Error& error) {
    rethrow_with(context, error);
  }
}

}  // namespace

Source::Source(const std::filesystem::path& path)
    : file_(map_file(path)), path_(std::filesystem::absolute(path)), label_(quote(path.string())) {}

Source::Source(std::span<const std::byte> bytes) : file_(copy_bytes(bytes)), label_("the model") {}

bool Source::is_tape() const { return tape::looks_like_tape(file_.bytes); }

Tape Source::open(const CompileOptions& options) const {
  if (!is_tape()) return compile(parse(), options);
  if (!options.dims.empty())
    fail("{} is a tape, and sizes can be fixed only when compiling", label_);
  if (!options.constants.empty() || !options.inputs.empty())
    fail("{} is a tape, and inputs can be fixed or declared only when compiling", label_);
  if (!options.keep.empty())
    fail("{} is a tape, and values can be kept only when compiling", label_);
  if (!options.weights.empty())
    fail("{} is a tape, and the format of weights can be chosen only when compiling", label_);
  return adopt_tape(file_, label_);
}

Model Source::parse() const {
  return explain("cannot import " + label_, [&] { return parse_model(file_, external_); });
}

Graph Source::import(const Model& model, const CompileOptions& options) const {
  return explain("cannot import " + label_, [&] { return import_model(model, options); });
}

Tape Source::compile(const Model& model, const CompileOptions& options) const {
  const Graph graph = import(model, options);
  // What the importer has seen to is not to be done again.
  CompileOptions rest = options;
  rest.dims.clear();
  rest.constants.clear();
  rest.inputs.clear();
  rest.keep.clear();
  rest.metadata.insert(model.metadata.begin(), model.metadata.end());
  return explain("cannot compile " + label_, [&] { return spool::compile(graph, rest); });
}

}  // namespace onnx

Graph import_onnx(const std::filesystem::path& path, const CompileOptions& options) {
  const onnx::Source source(path);
  return source.import(source.parse(), options);
}

Graph import_onnx(std::span<const std::byte> bytes, const CompileOptions& options) {
  const onnx::Source source(bytes);
  return source.import(source.parse(), options);
}

Tape compile(const std::filesystem::path& onnx, const CompileOptions& options) {
  const onnx::Source source(onnx);
  return source.compile(source.parse(), options);
}

Tape open_model(const std::filesystem::path& path, const CompileOptions& options) {
  return onnx::Source(path).open(options);
}

Tape open_model(std::span<const std::byte> bytes, const CompileOptions& options) {
  return onnx::Source(bytes).open(options);
}

}  // namespace spool
