#include "cli/recipe.hpp"

#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "train/names.hpp"

namespace spool::cli {
namespace {

constexpr const char* kDefaultOptimizer = "adamw";

/// What an option holds, as text; empty if it was not given.
struct Show {
  std::string operator()(const std::string* text) const { return *text; }
  template <class T>
  std::string operator()(const std::optional<T>* number) const {
    return *number ? fmt::format("{}", **number) : "";
  }
  template <class T>
  std::string operator()(const std::vector<T>* items) const {
    return join(*items, [](const T& item) { return fmt::format("{}", item); });
  }
  std::string operator()(const void* /*other*/) const { return ""; }
};

/// By the keys that they have in a tape's metadata.
std::map<std::string, std::string> given_options(const Options& options) {
  std::map<std::string, std::string> all;
  for (const Option& option : options) {
    const std::string value = std::visit(Show(), option.target);
    if (!value.empty() && option.names != "--lr" && option.names != "--seed")
      all[train::kTrainingPrefix + option.names] = value;
  }
  return all;
}

}  // namespace

Options Recipe::options() {
  const auto choice = [](std::string name, std::string& target, std::string help, Names choices) {
    return Option{std::move(name), "NAME", &target, std::move(help), false, {}, std::move(choices)};
  };
  const auto for_lora = [](Option option) {
    option.needs = "--lora";
    return option;
  };
  return {
      choice("--loss", loss, "Of the first output (default: cross_entropy)",
             {"cross_entropy", "bce", "mse", "l1"}),
      {"--label-smoothing", "SHARE", &label_smoothing, "For cross-entropy"},
      {"--class-weights", "W,W,...", &class_weights, "For cross-entropy"},
      {"--ignore-index", "LABEL", &ignore_index, "The label that does not count (default: -100)"},
      {"--class-axis", "AXIS", &class_axis, "Of the output's classes (default: -1, the last)"},
      choice("--optimizer", optimizer, "With PyTorch's defaults (default: adamw)",
             {"adam", "adamw", "sgd"}),
      {"--lr", "RATE", &lr, "The learning rate (default: 0.001)"},
      {"--momentum", "SHARE", &momentum, "For sgd (default: 0)"},
      {"--weight-decay", "RATE", &weight_decay, "Default: 0.01 for adamw, else 0"},
      choice("--schedule", schedule, "How the learning rate decays (default: constant)",
             {"constant", "linear", "cosine", "exponential"}),
      {"--warmup", "STEPS", &warmup, "The updates in which it first rises, or their share"},
      {"--schedule-steps", "N", &schedule_steps, "The updates until it has decayed (default: all)"},
      {"--schedule-floor", "SHARE", &schedule_floor, "What is left of it then (default: 0)"},
      {"--clip-value", "SIZE", &clip_value, "Limit each element of the gradients"},
      {"--clip-norm", "SIZE", &clip_norm, "Limit the joint norm of the gradients"},
      {"--accumulate", "N", &accumulate, "The batches in one update (default: 1)"},
      {"--trainable", "GLOB", &trainable,
       "Train only the weights with these names, or read by such nodes"},
      {"--lora", "RANK", &lora, "Freeze the weights, and train low-rank adapters"},
      for_lora({"--lora-alpha", "ALPHA", &lora_alpha, "Scales them by ALPHA / RANK (default: 2)"}),
      for_lora({"--lora-target", "GLOB", &lora_targets, "Adapt only these weights"}),
      {"--seed", "N", &seed, "Decides new weights, dropout and the order of examples (default: 0)"},
  };
}

TrainOptions Recipe::settings(CompileOptions compile) {
  TrainOptions all{.trainable = trainable,
                   .seed = static_cast<std::uint64_t>(seed.value_or(0)),
                   .compile = std::move(compile),
                   .class_axis = class_axis.value_or(-1),
                   .clip_value = clip_value.value_or(0),
                   .clip_norm = clip_norm.value_or(0),
                   .accumulate = accumulate.value_or(1)};
  if (has_cross_entropy()) {
    all.loss = CrossEntropy{class_weights, ignore_index.value_or(CrossEntropy().ignore_index),
                            label_smoothing.value_or(0)};
  } else if (label_smoothing || ignore_index || !class_weights.empty()) {
    fail("--label-smoothing, --class-weights and --ignore-index are for cross_entropy, not {}",
         loss);
  } else {
    all.loss = loss;
  }

  if (momentum && optimizer != "sgd") fail("--momentum needs --optimizer sgd");
  if (optimizer == "adam") all.optimizer = Adam();
  if (optimizer == "sgd") all.optimizer = SGD{.momentum = momentum.value_or(0)};
  std::visit(
      [&](auto& chosen) {
        chosen.lr = lr.value_or(chosen.lr);
        chosen.weight_decay = weight_decay.value_or(chosen.weight_decay);
      },
      all.optimizer);
  all.schedule = {schedule.empty() ? Schedule().decay : schedule, warmup.value_or(0),
                  schedule_steps.value_or(0), schedule_floor.value_or(0)};
  if (lora) all.lora = Lora{*lora, lora_alpha, lora_targets};

  all.compile.metadata.merge(given_options(options()));
  all.compile.metadata.emplace(train::kTrainingPrefix + std::string("--optimizer"),
                               kDefaultOptimizer);
  return all;
}

void Recipe::check(const Tape& tape, const std::string& path) {
  std::map<std::string, std::string> compiled = tape.metadata();
  compiled[train::kTrainingPrefix + std::string("--loss")] = compiled[train::kLossName];
  for (const auto& [key, value] : given_options(options())) {
    if (compiled[key] == value) continue;
    const std::string flag = key.substr(std::strlen(train::kTrainingPrefix));
    fail("{} was compiled {}, which cannot become {}; begin again from the ONNX file", quote(path),
         compiled[key].empty() ? "without " + flag : "with " + flag + " " + quote(compiled[key]),
         quote(value));
  }
}

}  // namespace spool::cli
