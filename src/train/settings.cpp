#include "train/settings.hpp"

#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "train/names.hpp"

namespace spool::train {

Metadata describe_settings(const TrainOptions& options) {
  Metadata all;
  const auto note = [&](const char* name, const auto& value) {
    all[std::string(kSettingPrefix) + name] = fmt::format("{}", value);
  };
  std::visit(
      [&]<class Kind>(const Kind& optimizer) {
        note("weight_decay", optimizer.weight_decay);
        if constexpr (std::is_same_v<Kind, SGD>) {
          note("optimizer", "sgd");
          note("momentum", optimizer.momentum);
          note("nesterov", optimizer.nesterov);
        } else {
          note("optimizer", std::is_same_v<Kind, Adam> ? "adam" : "adamw");
          note("betas", fmt::format("{},{}", optimizer.beta1, optimizer.beta2));
          note("eps", optimizer.eps);
        }
      },
      options.optimizer);
  note("schedule", options.schedule.decay);
  note("warmup", options.schedule.warmup);
  note("schedule_steps", options.schedule.steps);
  note("schedule_floor", options.schedule.floor);
  note("clip_value", options.clip_value);
  note("clip_norm", options.clip_norm);
  const auto* classes = std::get_if<CrossEntropy>(&options.loss);
  note("label_smoothing", classes != nullptr ? classes->label_smoothing : 0);
  if (classes != nullptr && !classes->weight.empty()) {
    const auto spelt = [](double weight) { return fmt::format("{}", weight); };
    note("class_weights", join(classes->weight, spelt, ","));
  }
  if (options.lora) {
    note("lora", options.lora->rank);
    note("lora_alpha", options.lora->alpha.value_or(2 * static_cast<double>(options.lora->rank)));
  }
  return all;
}

std::string differing_setting(const Metadata& saved, const Metadata& wanted) {
  for (const auto& [key, value] : wanted) {
    const auto found = saved.find(key);
    if (!key.starts_with(kSettingPrefix) || found == saved.end() || found->second == value)
      continue;
    return fmt::format("its {} is {}, not {}", printable(key.substr(std::strlen(kSettingPrefix))),
                       printable(found->second), printable(value));
  }
  return "";
}

}  // namespace spool::train
