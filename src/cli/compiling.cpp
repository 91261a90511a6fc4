#include "cli/compiling.hpp"

namespace spool::cli {

Options Compiling::options() {
  Options for_training = recipe.options();
  for_training.push_back(
      {"--new-head", "N", &new_head, "Replace the last layer by one of N outputs"});
  for (Option& option : for_training) {
    if (option.needs.empty()) option.needs = "--train";
  }
  return bindings.options() +
         Options{{"--no-optimize", "", &unoptimized, "Run only the passes that every tape needs"},
                 {"--skip-pass", "NAME", &skip_passes, "Leave out a pass"},
                 {"--keep", "PATTERN", &keep, "Make the inner values with such names outputs too"},
                 {"--train", "", &train, "Compile the gradients and the optimiser too"}} +
         for_training;
}

CompileOptions Compiling::read() const {
  CompileOptions options = bindings.read();
  options.optimize = !unoptimized;
  options.skip_passes = skip_passes;
  options.keep = keep;
  return options;
}

std::optional<TrainOptions> Compiling::training(const CompileOptions& options) {
  if (!train) return {};
  TrainOptions all = recipe.settings(options);
  all.new_head = static_cast<std::int64_t>(new_head);
  return all;
}

}  // namespace spool::cli
