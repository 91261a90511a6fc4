// The public ways from a file or from bytes to a graph or a tape.
#include "compiler/pipeline.hpp"
#include "core/text.hpp"
#include "onnx/import.hpp"
#include "tape/file.hpp"

namespace spool {
namespace {

/// A model's bytes, and what messages call them.
struct Source {
  explicit Source(const std::filesystem::path& path)
      : file(map_file(path)), label(quote(path.string())) {}
  explicit Source(std::span<const std::byte> bytes) : file(copy_bytes(bytes)), label("the model") {}

  Graph import(const CompileOptions& options) const {
    return with_context("cannot import " + label, [&] {
      if (tape::looks_like_tape(file.bytes)) fail("it is a tape, not an ONNX model");
      return onnx::import_model(onnx::parse_model(file), options);
    });
  }

  Tape compile(CompileOptions options) const {
    const Graph graph = import(options);
    options.dims.clear();  // They are fixed by now.
    return with_context("cannot compile " + label, [&] { return spool::compile(graph, options); });
  }

  Tape open(const CompileOptions& options) const {
    if (!tape::looks_like_tape(file.bytes)) return compile(options);
    if (!options.dims.empty())
      fail("{} is a tape, and sizes can be fixed only when compiling", label);
    return adopt_tape(file, label);
  }

  SharedBytes file;
  std::string label;
};

}  // namespace

Graph import_onnx(const std::filesystem::path& path, const CompileOptions& options) {
  return Source(path).import(options);
}

Graph import_onnx(std::span<const std::byte> bytes, const CompileOptions& options) {
  return Source(bytes).import(options);
}

Tape compile(const std::filesystem::path& onnx, const CompileOptions& options) {
  return Source(onnx).compile(options);
}

Tape open_model(const std::filesystem::path& path, const CompileOptions& options) {
  return Source(path).open(options);
}

Tape open_model(std::span<const std::byte> bytes, const CompileOptions& options) {
  return Source(bytes).open(options);
}

}  // namespace spool
