#include "train/run_state.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/json.hpp"

namespace spool::train {
namespace {

using data::Json;

constexpr std::string_view kRecord = "the checkpoint's record of its run";

/// Calls `visit(key, member)` for each plain member.
template <class State, class Visit>
void for_each_member(State& state, const Visit& visit) {
  visit("data", state.data.hash);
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

void check_member(bool is_sound, std::string_view key) {
  if (!is_sound) fail("{} is damaged: its {} is missing or wrong", kRecord, quote(key));
}

template <class T>
T read_value(const Json& json, std::string_view key) {
  if constexpr (std::is_same_v<T, bool>) {
    check_member(json.is_boolean(), key);
  } else if constexpr (std::is_same_v<T, double>) {
    constexpr double kLargest = 1e60;  // Above any sum of f32, and far from overflow.
    check_member(json.is_number() && std::abs(json.get<double>()) < kLargest, key);
  } else {
    constexpr std::uint64_t kLargest = std::numeric_limits<T>::max();
    check_member(json.is_number_unsigned() && json.get<std::uint64_t>() <= kLargest, key);
  }
  return json.get<T>();
}

template <class T>
T read_member(const Json& object, const char* key) {
  check_member(object.contains(key), key);
  return read_value<T>(object.at(key), key);
}

const Json& read_list(const Json& object, const char* key) {
  check_member(object.contains(key) && object.at(key).is_array(), key);
  return object.at(key);
}

Epoch read_epoch(const Json& json, std::int64_t number) {
  Epoch epoch{number, read_member<double>(json, "loss"), 0, read_member<std::int64_t>(json, "step"),
              read_member<double>(json, "learning_rate")};
  if (!json.contains("validation_loss")) return epoch;
  Evaluation& validation =
      epoch.validation.emplace(Evaluation{read_member<double>(json, "validation_loss")});
  if (json.contains("validation_accuracy"))
    validation.accuracy = read_member<double>(json, "validation_accuracy");
  return epoch;
}

bool is_count(double weight) { return weight == 0 || weight >= 1; }

}  // namespace

bool Fingerprint::resembles(const Fingerprint& other) const {
  constexpr double kRounding = 0.02;  // One level of a pixel, after the usual normalisation.
  const auto is_near = [](double a, double b) {
    return std::abs(a - b) <= kRounding * std::max(1.0, std::abs(a) / 2);
  };
  return hash == other.hash && std::ranges::equal(brightness, other.brightness, is_near);
}

RunState RunState::from_json(const std::string& text) {
  const Json json = data::parse_json(text, kRecord);
  if (!json.is_object()) fail("{} is damaged: it is not a JSON object", kRecord);
  RunState state;
  for_each_member(state,
                  [&]<class T>(const char* key, T& member) { member = read_member<T>(json, key); });
  if (json.contains("brightness")) {
    for (const Json& mean : read_list(json, "brightness"))
      state.data.brightness.push_back(read_value<double>(mean, "brightness"));
  }
  History& history = state.history;
  for (const Json& epoch : read_list(json, "history"))
    history.epochs.push_back(read_epoch(epoch, std::ssize(history.epochs) + 1));
  for (const Json& point : read_list(json, "curve")) {
    check_member(point.is_array() && point.size() >= 2, "curve");
    history.curve.push_back(
        {read_value<std::int64_t>(point[0], "curve"), read_value<double>(point[1], "curve")});
  }
  check_member(state.position <= (state.examples > 0 ? state.examples : kMostCounted), "position");
  check_member(is_count(state.epoch_loss.weight), "epoch_weight");
  check_member(is_count(state.point_loss.weight), "point_weight");
  check_member(state.steps_per_point <= kMostCounted, "steps_per_point");
  check_member(state.point_steps < state.steps_per_point, "point_steps");
  check_member(history.best_epoch <= std::ssize(history.epochs), "best_epoch");
  return state;
}

std::string RunState::to_json() const {
  Json json{{"history", Json::array()}, {"curve", Json::array()}};
  for_each_member(*this, [&](const char* key, const auto& member) { json[key] = member; });
  if (!data.brightness.empty()) json["brightness"] = data.brightness;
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
  steps_per_point = std::min(2 * steps_per_point, kMostCounted);
}

}  // namespace spool::train
