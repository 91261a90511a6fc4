#include "flutter_ml/compile.hpp"
#include "cli/compiling.hpp"
#include "cli/shrinking.hpp"
#include "compiler/small_formats.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

struct Compile {
  Call call;  ///< The model, and the inputs on which to measure what `weights` changes.
  std::string output;
  Compiling compiling;
  std::string weights;
  flutter_ml::Ends ends;

  Options shrinking_options() {
    Option format{"--weights", "FORMAT", &weights, "Store matrices and embeddings in fewer bits"};
    for (const SmallFormat& each : kSmallFormats) format.choices.emplace_back(each.name);
    return {format,
            {"--inputs", "IN.npz", &call.archive, "Inputs on which to measure the error of that",
             false, "--weights"},
            {"--input", "NAME=FILE", &call.files,
             "One such input, from an array, an image or a table", false, "--weights"}};
  }

  Options options() {
    return Options{
               {"MODEL", "", &call.model, "An ONNX file, or a recording of a flutter_ml program"},
               {"-o,--output", "M.tape", &output, "The tape to write", true}} +
           shrinking_options() + compiling.options() +
           Options{
               {"--feed", "NAME", &ends.feeds, "A recording's tensor for 'predict' to take"},
               {"--fetch", "NAME", &ends.fetches, "A recording's tensor for 'predict' to give"}};
  }

  void run() {
    call.refuse_to_replace(output);
    check_writable(output);
    try {
      make_tape().save(output);
    } catch (const NeedsBinding& needs) {
      ask_to_compile(needs);
    }
  }

  Tape compile_recording(const ModelFile& file, const CompileOptions& options) const {
    if (file.kind() != ModelFile::Kind::kRecording)
      fail("a flutter_ml tape has no tensors; record its program with SPOOL_FLUTTER_ML_RECORD");
    if (compiling.train || compiling.bindings.are_given())
      fail("--train, --dim, --constant and --declare are for ONNX files, and it is a recording");
    if (!weights.empty()) fail("--weights is for ONNX files, and it is a recording");
    const Tape tape = flutter_ml::compile_recording(file.bytes(), ends, options);
    if (ends.feeds.empty() || ends.fetches.empty()) {
      const Signature predict = tape.function();
      fmt::print(stderr, "'predict' takes {} and gives {}; --feed and --fetch choose others\n",
                 quote_names(predict.inputs), quote_names(predict.outputs));
    }
    return tape;
  }

  Tape make_tape() {
    CompileOptions options = compiling.read();
    options.weights = weights;
    const ModelFile file(call.model);
    if (file.is_flutter_ml()) {
      return with_context("cannot compile " + quote(call.model),
                          [&] { return compile_recording(file, options); });
    }
    if (!ends.feeds.empty() || !ends.fetches.empty())
      fail("--feed and --fetch are for a recording of a flutter_ml program");
    if (const std::optional<TrainOptions> training = compiling.training(options))
      return file.compile_training(*training);
    const onnx::Source& source = file.source();
    return weights.empty() ? source.compile(source.parse(), options)
                           : shrink_and_report(source, call, options);
  }
};

}  // namespace

Command compile_command() {
  return make_command<Compile>("compile",
                               "Compile an ONNX model or a flutter_ml program to a tape");
}

}  // namespace spool::cli
