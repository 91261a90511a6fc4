#include "cli/bindings.hpp"
#include "cli/recipe.hpp"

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

  Options options() {
    Options training = recipe.options();
    training.push_back(
        {"--new-head", "N", &new_head, "Replace the last layer by one of N outputs"});
    for (Option& option : training) {
      if (option.needs.empty()) option.needs = "--train";
    }
    return Options{{"MODEL", "", &model, "An ONNX file"},
                   {"-o,--output", "M.tape", &output, "The tape to write", true}} +
           bindings.options() +
           Options{{"--no-optimize", "", &unoptimized, "Run only the passes that every tape needs"},
                   {"--train", "", &train, "Compile the gradients and the optimiser too"}} +
           training;
  }

  void run() {
    check_differs(output, model, "the model");
    try {
      make_tape().save(output);
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }

  Tape make_tape() {
    CompileOptions options = bindings.read();
    options.optimize = !unoptimized;
    if (!train) return compile(std::filesystem::path(model), options);
    TrainOptions training = recipe.settings(options);
    training.new_head = static_cast<std::int64_t>(new_head);
    return compile_training(std::filesystem::path(model), training);
  }
};

}  // namespace

Command compile_command() {
  return make_command<Compile>("compile", "Compile an ONNX model to a tape");
}

}  // namespace spool::cli
