#include "cli/model_file.hpp"

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/text.hpp"
#include "flutter_ml/recording.hpp"
#include "flutter_ml/script.hpp"

namespace spool::cli {
namespace {

/// It has a path only if that can be read again.
onnx::Source read_model(const std::filesystem::path& path) {
  const onnx::Source source(path);
  return std::filesystem::is_regular_file(path) ? source : onnx::Source(source.bytes().bytes);
}

ModelFile::Kind kind_of_model(const onnx::Source& source) {
  using enum ModelFile::Kind;
  const std::span<const std::byte> bytes = source.bytes().bytes;
  if (source.is_tape()) return kTape;
  if (flutter_ml::looks_like_recording(bytes)) return kRecording;
  // A safetensors file begins with a length, which may happen to be an opcode.
  return flutter_ml::looks_like_script(bytes) && !identify_file(bytes) ? kFlutterMlTape : kOnnx;
}

}  // namespace

Option model_option(std::string& path) { return {"MODEL", "", &path, "A tape or an ONNX file"}; }

ModelFile::ModelFile(std::string path)
    : path_(std::move(path)), source_(read_model(path_)), kind_(kind_of_model(source_)) {}

const onnx::Source& ModelFile::source() const {
  if (!is_flutter_ml()) return source_;
  fail("{} is not a model, but looks like {}", quote(path_),
       kind_ == Kind::kRecording ? "a recording of a flutter_ml program; `spool dis` reads it, and "
                                   "`spool compile` makes a tape of it"
                                 : "a flutter_ml tape, which has no tensors; `spool dis` reads it");
}

ModelSession ModelFile::open(const SessionOptions& options, const CompileOptions& compile) const {
  return source().path() ? ModelSession(std::filesystem::path(path_), options, compile)
                         : ModelSession(bytes(), options, compile);
}

Tape ModelFile::compile_training(const TrainOptions& options) const {
  return source().path() ? spool::compile_training(std::filesystem::path(path_), options)
                         : spool::compile_training(bytes(), options);
}

void check_differs(const std::string& output, const std::string& source, std::string_view what) {
  if (std::error_code missing; std::filesystem::equivalent(source, output, missing))
    fail("{} is {} itself, which would be replaced", quote(output), what);
}

}  // namespace spool::cli
