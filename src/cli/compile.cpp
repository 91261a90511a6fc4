#include "flutter_ml/compile.hpp"
#include "cli/bindings.hpp"
#include "cli/recipe.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "flutter_ml/recording.hpp"
#include "flutter_ml/script.hpp"

namespace spool::cli {
namespace {

struct Compile {
  std::string model;
  std::string output;
  Bindings bindings;
  bool unoptimized = false;
  bool train = false;
  Recipe recipe;
  std::size_t new_head = 0;
  flutter_ml::Ends ends;

  Options options() {
    Options training = recipe.options();
    training.push_back(
        {"--new-head", "N", &new_head, "Replace the last layer by one of N outputs"});
    for (Option& option : training) {
      if (option.needs.empty()) option.needs = "--train";
    }
    return Options{{"MODEL", "", &model, "An ONNX file, or a recording of a flutter_ml program"},
                   {"-o,--output", "M.tape", &output, "The tape to write", true}} +
           bindings.options() +
           Options{{"--no-optimize", "", &unoptimized, "Run only the passes that every tape needs"},
                   {"--train", "", &train, "Compile the gradients and the optimiser too"}} +
           training +
           Options{
               {"--feed", "NAME", &ends.feeds, "A recording's tensor for 'predict' to take"},
               {"--fetch", "NAME", &ends.fetches, "A recording's tensor for 'predict' to give"}};
  }

  void run() {
    check_differs(output, model, "the model");
    try {
      make_tape().save(output);
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }

  /// None if the file is not flutter_ml's.
  std::optional<Tape> compile_flutter_ml(const CompileOptions& options) const {
    if (!std::filesystem::is_regular_file(model)) return {};  // A pipe can be read only once.
    const SharedBytes file = map_file(model);
    return with_context("cannot compile " + quote(model), [&]() -> std::optional<Tape> {
      if (flutter_ml::looks_like_script(file.bytes))
        fail("a flutter_ml tape has no tensors; record its program with SPOOL_FLUTTER_ML_RECORD");
      if (!flutter_ml::looks_like_recording(file.bytes)) return {};
      if (train || !options.dims.empty() || !options.constants.empty() || !options.inputs.empty())
        fail("--train, --dim, --constant and --declare are for ONNX files, and it is a recording");
      return flutter_ml::compile_recording(file.bytes, ends, options);
    });
  }

  Tape make_tape() {
    CompileOptions options = bindings.read();
    options.optimize = !unoptimized;
    if (std::optional<Tape> tape = compile_flutter_ml(options)) return *tape;
    if (!ends.feeds.empty() || !ends.fetches.empty())
      fail("--feed and --fetch are for a recording of a flutter_ml program");
    if (!train) return compile(std::filesystem::path(model), options);
    TrainOptions training = recipe.settings(options);
    training.new_head = static_cast<std::int64_t>(new_head);
    return compile_training(std::filesystem::path(model), training);
  }
};

}  // namespace

Command compile_command() {
  return make_command<Compile>("compile",
                               "Compile an ONNX model or a flutter_ml program to a tape");
}

}  // namespace spool::cli
