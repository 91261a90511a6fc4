// The files that the commands read and write.
#pragma once

#include <spool/model_session.hpp>
#include <spool/training_tape.hpp>

#include "cli/command.hpp"
#include "onnx/source.hpp"

namespace spool::cli {

/// MODEL: a tape or an ONNX file.
Option model_option(std::string& path);

/// What was given as MODEL. It may be a pipe, which is read only once.
class ModelFile {
 public:
  /// A file that is none of the others is taken for ONNX, whose importer says what else it is.
  enum class Kind : std::uint8_t { kTape, kOnnx, kFlutterMlTape, kRecording };

  explicit ModelFile(std::string path);

  Kind kind() const { return kind_; }
  bool is_flutter_ml() const { return kind_ == Kind::kFlutterMlTape || kind_ == Kind::kRecording; }
  std::span<const std::byte> bytes() const { return source_.bytes().bytes; }

  // These refuse a file of flutter_ml's, and name the commands that read it.
  const onnx::Source& source() const;
  ModelSession open(const SessionOptions& options, const CompileOptions& compile = {}) const;
  Tape compile_training(const TrainOptions& options) const;

 private:
  std::string path_;
  onnx::Source source_;
  Kind kind_;
};

/// Refuses to write a file that is `source`, which is `what` the command reads.
void check_differs(const std::string& output, const std::string& source, std::string_view what);

/// Refuses to write over the model, a file of its data, or a run that has not ended.
void check_spares_model(const std::string& output, const std::string& model);

}  // namespace spool::cli
