#include "cli/model_file.hpp"

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/text.hpp"
#include "flutter_ml/recording.hpp"
#include "flutter_ml/script.hpp"
#include "train/replacing.hpp"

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

/// None for a pipe, which must not be read yet, or for what the command will refuse anyway.
std::vector<std::filesystem::path> data_files_of(const std::filesystem::path& model) try {
  if (std::error_code unknown; !std::filesystem::is_regular_file(model, unknown)) return {};
  const onnx::Source source(model);
  if (!source.is_tape()) source.parse();
  return source.external_data().paths();
} catch (const Error&) {
  return {};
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

void check_spares_model(const std::string& output, const std::string& model) {
  if (std::error_code unknown; !std::filesystem::is_regular_file(output, unknown)) return;
  check_differs(output, model, "the model");
  train::check_is_no_run(output);
  for (const std::filesystem::path& file : data_files_of(model))
    check_differs(output, file, "the model's data");
}

}  // namespace spool::cli
