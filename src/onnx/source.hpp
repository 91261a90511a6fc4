#pragma once

#include <spool/compile.hpp>

#include "onnx/external_data.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// A file or bytes that hold a tape or an ONNX model. Its refusals name it.
class Source {
 public:
  explicit Source(const std::filesystem::path& path);
  /// Copies the bytes.
  explicit Source(std::span<const std::byte> bytes);

  const SharedBytes& bytes() const { return file_; }
  const std::optional<std::filesystem::path>& path() const { return path_; }
  /// Holds the files that `parse` has met, so it gives the same model each time.
  const ExternalData& external_data() const { return external_; }
  bool is_tape() const;
  /// Loads a tape, or parses and compiles a model.
  Tape open(const CompileOptions& options) const;

  Model parse() const;
  /// These take what `parse` gave.
  Graph import(const Model& model, const CompileOptions& options) const;
  Tape compile(const Model& model, const CompileOptions& options) const;

 private:
  SharedBytes file_;
  std::optional<std::filesystem::path> path_;
  ExternalData external_{path_};
  std::string label_;
};

}  // namespace spool::onnx
