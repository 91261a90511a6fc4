#include "flutter_ml/compile.hpp"
#include "cli/compiling.hpp"
#include "cli/shrinking.hpp"
#include "compiler/small_formats.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "flutter_ml/recording.hpp"
#include "flutter_ml/script.hpp"

namespace spool::cli {
namespace {

struct Compile {
  Call call;  ///< The model, and the inputs on which to measure what `weights` changes.
  std::string output;
  Compiling compiling;
  std::vector<std::string> keep;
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
               {"-o,--output", "M.tape", &output, "The tape to write", true},
               {"--keep", "PATTERN", &keep, "Make the inner values with such names outputs too"}} +
           shrinking_options() + compiling.options() +
           Options{
               {"--feed", "NAME", &ends.feeds, "A recording's tensor for 'predict' to take"},
               {"--fetch", "NAME", &ends.fetches, "A recording's tensor for 'predict' to give"}};
  }

  void run() {
    call.refuse_to_replace(output);
    try {
      make_tape().save(output);
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }

  /// None if the file is not flutter_ml's.
  std::optional<Tape> compile_flutter_ml(const CompileOptions& options) const {
    const std::string& model = call.model;
    if (!std::filesystem::is_regular_file(model)) return {};  // A pipe can be read only once.
    const SharedBytes file = map_file(model);
    return with_context("cannot compile " + quote(model), [&]() -> std::optional<Tape> {
      if (flutter_ml::looks_like_script(file.bytes))
        fail("a flutter_ml tape has no tensors; record its program with SPOOL_FLUTTER_ML_RECORD");
      if (!flutter_ml::looks_like_recording(file.bytes)) return {};
      if (compiling.train || compiling.bindings.are_given())
        fail("--train, --dim, --constant and --declare are for ONNX files, and it is a recording");
      if (!weights.empty()) fail("--weights is for ONNX files, and it is a recording");
      const Tape tape = flutter_ml::compile_recording(file.bytes, ends, options);
      if (ends.feeds.empty() || ends.fetches.empty()) {
        const Signature predict = tape.function();
        fmt::print(stderr, "'predict' takes {} and gives {}; --feed and --fetch choose others\n",
                   quote_names(predict.inputs), quote_names(predict.outputs));
      }
      return tape;
    });
  }

  Tape make_tape() {
    CompileOptions options = compiling.read();
    options.keep = keep;
    options.weights = weights;
    if (std::optional<Tape> tape = compile_flutter_ml(options)) return *tape;
    if (!ends.feeds.empty() || !ends.fetches.empty())
      fail("--feed and --fetch are for a recording of a flutter_ml program");
    const std::filesystem::path path = call.model;
    const std::optional<TrainOptions> training = compiling.training(options);
    if (training) return compile_training(path, *training);
    return weights.empty() ? compile(path, options) : compile_shrunk(call, options);
  }
};

}  // namespace

Command compile_command() {
  return make_command<Compile>("compile",
                               "Compile an ONNX model or a flutter_ml program to a tape");
}

}  // namespace spool::cli
