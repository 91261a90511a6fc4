#include "cli/train_report.hpp"

#include "core/checked.hpp"
#include "core/text.hpp"
#include "train/names.hpp"
#include "train/progress.hpp"

namespace spool::cli {
namespace {

Json evaluation_json(const std::optional<Evaluation>& evaluation) {
  if (!evaluation) return nullptr;
  return {{"loss", evaluation->loss}, {"accuracy", or_null(evaluation->accuracy)}};
}

}  // namespace

void introduce_run(Trainer& trainer, const Dataset& data, const Dataset* held_out, bool goes_on) {
  std::int64_t trained = 0;
  for (const Port& weight : trainer.session().tape().function("parameters").outputs)
    trained = checked_add(trained, element_count(weight.shape));
  const std::int64_t named = std::ssize(data.preparation().classes);
  train::say(fmt::format(
      "{} {} parameters on {} examples{}{}{}",
      goes_on ? fmt::format("resuming at step {}:", trainer.steps()) : "training", trained,
      data.size(), named > 0 ? fmt::format(" of {} classes", named) : "",
      held_out != nullptr ? fmt::format(", with {} for validation", held_out->size()) : "",
      trainer.ranks() > 1 ? fmt::format(", on {} ranks", trainer.ranks()) : ""));
  const auto metadata = trainer.metadata();
  if (metadata.contains(train::kWhyFixedBatch)) {
    train::say(fmt::format("the model's batch size is fixed ({}); --accumulate joins batches",
                           printable(metadata.at(train::kWhyFixedBatch))));
  }
  const std::int64_t outputs = train::number_in(metadata, train::kClassCount);
  if (named > 0 && outputs > named)
    train::say(
        fmt::format("the model has {} classes; --new-head would give it {}", outputs, named));
}

Json run_json(const std::string& checkpoint, const Dataset& data,
              const std::optional<Evaluation>& before, const std::vector<Epoch>& epochs) {
  Json rows = Json::array();
  for (const Epoch& epoch : epochs) {
    rows.push_back({{"epoch", epoch.number},
                    {"step", epoch.step},
                    {"learning_rate", epoch.learning_rate},
                    {"loss", epoch.loss},
                    {"validation", evaluation_json(epoch.validation)},
                    {"seconds", epoch.seconds}});
  }
  return {{"checkpoint", checkpoint},
          {"classes", data.preparation().classes},
          {"before", evaluation_json(before)},
          {"epochs", rows}};
}

}  // namespace spool::cli
