#include <spool/train.hpp>

#include "cli/bindings.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

const std::map<std::string, Optimizer> kOptimizers{
    {"adam", Adam()}, {"adamw", AdamW()}, {"sgd", SGD()}};

struct Compile {
  std::string model;
  std::string output;
  Dims dims;
  Bindings bindings;
  bool unoptimized = false;
  bool train = false;
  TrainOptions training;
  std::string optimizer = "adamw";
  std::optional<double> lr;

  Options options() {
    std::vector<std::string> optimizers;
    for (const auto& entry : kOptimizers) optimizers.push_back(entry.first);
    const auto for_training = [](Option option) {
      option.needs = "--train";
      return option;
    };
    return Options{{"MODEL", "", &model, "An ONNX file"},
                   {.names = "-o,--output",
                    .value_name = "M.tape",
                    .target = &output,
                    .help = "The tape to write",
                    .required = true},
                   {"--dim", "NAME=SIZE", &dims, "Fix a free size"}} +
           bindings.options() +
           Options{
               {"--no-optimize", "", &unoptimized, "Run only the passes that every tape needs"},
               {"--train", "", &train, "Compile the gradients and the optimiser too"},
               for_training(
                   {"--loss", "NAME", &training.loss, "cross_entropy (the default) or mse"}),
               for_training({.names = "--optimizer",
                             .value_name = "NAME",
                             .target = &optimizer,
                             .help = "With PyTorch's defaults (default: adamw)",
                             .choices = optimizers}),
               for_training({"--lr", "RATE", &lr, "The learning rate (default: 0.001)"}),
               for_training({"--trainable", "GLOB", &training.trainable,
                             "Train only the weights with these names, or read by such nodes"}),
           };
  }

  void run() {
    if (std::error_code missing; std::filesystem::equivalent(model, output, missing)) {
      fail("{} is the model itself, which the tape would replace", quote(output));
    }
    try {
      make_tape().save(output);
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }

  Tape make_tape() {
    CompileOptions options = bindings.read();
    options.dims = dims;
    options.optimize = training.compile.optimize = !unoptimized;
    if (!train) return compile(std::filesystem::path(model), options);
    training.optimizer = kOptimizers.at(optimizer);
    if (lr) std::visit([&](auto& chosen) { chosen.lr = *lr; }, training.optimizer);
    return compile_training(import_onnx(std::filesystem::path(model), options), training);
  }
};

}  // namespace

Command compile_command() {
  return make_command<Compile>("compile", "Compile an ONNX model to a tape");
}

}  // namespace spool::cli
