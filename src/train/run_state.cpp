#include "train/run_state.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace spool::train {
namespace {

using Json = nlohmann::json;

/// Calls `visit(key, member)` for each plain member.
template <class State, class Visit>
void for_each_member(State& state, const Visit& visit) {
  visit("data", state.data);
  visit("batch_size", state.batch_size);
  visit("examples", state.examples);
  visit("is_shuffled", state.is_shuffled);
  visit("patience", state.patience);
  visit("epochs", state.epochs);
  visit("has_ended", state.has_ended);
  visit("epoch_start", state.epoch_start);
  visit("position", state.position);
  visit("epoch_loss", state.epoch_loss.total);
  visit("epoch_weight", state.epoch_loss.weight);
  visit("point_loss", state.point_loss.total);
  visit("point_weight", state.point_loss.weight);
  visit("point_steps", state.point_steps);
  visit("steps_per_point", state.steps_per_point);
  visit("best_epoch", state.history.best_epoch);
}

Json written(const Epoch& epoch) {
  Json json{{"loss", epoch.loss}, {"step", epoch.step}, {"learning_rate", epoch.learning_rate}};
  if (!epoch.validation) return json;
  json["validation_loss"] = epoch.validation->loss;
  if (epoch.validation->accuracy) json["validation_accuracy"] = *epoch.validation->accuracy;
  return json;
}

Epoch read_epoch(const Json& json, std::int64_t number) {
  Epoch epoch{number, json.at("loss"), 0, json.at("step"), json.at("learning_rate")};
  if (!json.contains("validation_loss")) return epoch;
  Evaluation& validation = epoch.validation.emplace(Evaluation{json.at("validation_loss")});
  if (json.contains("validation_accuracy"))
    validation.accuracy = json.at("validation_accuracy").get<double>();
  return epoch;
}

}  // namespace

RunState RunState::from_json(const std::string& text) {
  RunState state;
  std::vector<Epoch>& epochs = state.history.epochs;
  try {
    const Json json = Json::parse(text);
    for_each_member(state, [&](const char* key, auto& member) { json.at(key).get_to(member); });
    for (const Json& epoch : json.at("history"))
      epochs.push_back(read_epoch(epoch, std::ssize(epochs) + 1));
    for (const Json& point : json.at("curve"))
      state.history.curve.push_back({point.at(0), point.at(1)});
  } catch (const Json::exception& error) {
    fail("the checkpoint's record of its run is damaged: {}", error.what());
  }
  const std::int64_t best = state.history.best_epoch;
  if (state.position < 0 || best < 0 || best > std::ssize(epochs))
    fail("the checkpoint's record of its run is damaged: a number is out of range");
  return state;
}

std::string RunState::to_json() const {
  Json json{{"history", Json::array()}, {"curve", Json::array()}};
  for_each_member(*this, [&](const char* key, const auto& member) { json[key] = member; });
  for (const Epoch& epoch : history.epochs) json["history"].push_back(written(epoch));
  for (const auto& [step, loss] : history.curve) json["curve"].push_back({step, loss});
  return json.dump();
}

void RunState::add(std::int64_t step, const Mean& loss) {
  constexpr std::size_t kMostPoints = 256;
  epoch_loss.add(loss);
  point_loss.add(loss);
  if (++point_steps < steps_per_point) return;
  std::vector<History::Point>& curve = history.curve;
  curve.push_back({step, point_loss.value()});
  point_loss = {};
  point_steps = 0;
  if (curve.size() < kMostPoints) return;
  for (std::size_t i = 0; i < kMostPoints / 2; ++i)
    curve[i] = {curve[2 * i + 1].step, (curve[2 * i].loss + curve[2 * i + 1].loss) / 2};
  curve.resize(kMostPoints / 2);
  steps_per_point *= 2;
}

}  // namespace spool::train
