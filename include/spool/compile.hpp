#pragma once

#include <spool/graph.hpp>
#include <spool/runtime.hpp>

#include <filesystem>
#include <map>
#include <span>
#include <string>

namespace spool {

struct CompileOptions {
  /// Fixes free sizes by name, as in {"batch", 1}. A name that no input has is refused.
  std::map<std::string, std::int64_t> dims{};
  /// Without it, only the passes that every tape needs are run.
  bool optimize = true;
};

/// Reads an ONNX model. The refusal lists every operator that is not supported.
SPOOL_API Graph import_onnx(const std::filesystem::path& path, const CompileOptions& options = {});
SPOOL_API Graph import_onnx(std::span<const std::byte> bytes, const CompileOptions& options = {});

/// A tape whose function "predict" computes the graph. On one kind of processor, the same input
/// gives the same bytes.
SPOOL_API Tape compile(const Graph& graph, const CompileOptions& options = {});
/// Imports an ONNX file and compiles it.
SPOOL_API Tape compile(const std::filesystem::path& onnx, const CompileOptions& options = {});

/// Loads a tape or compiles an ONNX model, whichever the contents are.
SPOOL_API Tape open_model(const std::filesystem::path& path, const CompileOptions& options = {});
SPOOL_API Tape open_model(std::span<const std::byte> bytes, const CompileOptions& options = {});

/// The gradient of `y`, a float of rank 0, with respect to each of `xs`, as more graph.
SPOOL_API Values grad(const Value& y, const Values& xs);

}  // namespace spool
