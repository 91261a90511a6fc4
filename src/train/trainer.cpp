#include <spool/train.hpp>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "train/export.hpp"
#include "train/names.hpp"
#include "train/run.hpp"
#include "train/team.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

Port target_port(const Tape& tape) {
  if (!tape.metadata().contains(train::kLossName))
    fail("the tape was not compiled for training, and has no gradients; train its ONNX file");
  const std::vector<Port> inputs = tape.function("step").inputs;
  if (inputs.empty()) fail("the tape's function 'step' takes no target");
  return inputs.back();
}

bool is_of_best_epoch(const tape::Stored& constant) {
  return constant.name.starts_with(train::kBestPrefix);
}

/// What is given, and for the rest what was.
Preparation overlaid(Preparation given, const Preparation& before) {
  const auto fill = [&](auto member) {
    if ((given.*member).empty()) given.*member = before.*member;
  };
  if (given.target.empty() || given.target == before.target) {
    for (const auto member : {&Preparation::target, &Preparation::columns, &Preparation::classes})
      fill(member);
  }
  fill(&Preparation::image_size);
  fill(&Preparation::mean);
  fill(&Preparation::std);
  return given;
}

}  // namespace

Trainer::Trainer(const Graph& model, const TrainOptions& options, const SessionOptions& session)
    : Trainer(compile_training(model, options), session) {}

Trainer::Trainer(const Tape& tape, const SessionOptions& session)
    : session_(tape, session), target_(target_port(tape)), metadata_(tape.metadata()) {
  for (const tape::Stored& constant : tape.handle()->module->program().constants) {
    if (is_of_best_epoch(constant))
      best_.push_back({constant.name.substr(std::strlen(train::kBestPrefix)), constant.tensor()});
  }
}

Trainer Trainer::load(const std::filesystem::path& path, const SessionOptions& session) {
  const Tape tape = Tape::load(path);
  tape.verify();  // Training on from damaged weights would hide the damage.
  return with_context("cannot train " + quote(path.string()),
                      [&] { return Trainer(tape, session); });
}

void Trainer::distribute() {
  if (team_) return;
  std::shared_ptr<train::Team> team = train::Team::join();
  team->enlist(session_);
  const bool has_run = metadata_.contains(train::kRunState);
  std::string run = has_run ? metadata_.at(train::kRunState) : "";
  team->broadcast(run);
  if (run.empty()) metadata_.erase(train::kRunState);
  if (!run.empty()) set_metadata(train::kRunState, run);
  team_ = std::move(team);
}

int Trainer::rank() const { return team_ ? team_->rank() : 0; }

int Trainer::ranks() const { return team_ ? team_->size() : 1; }

NamedTensors Trainer::with_target(NamedTensors inputs, const Tensor& target) const {
  // Labels may be of any integer type, and those of "bce" become floats.
  const bool are_labels = !is_float(target.dtype()) &&
                          (is_integer(target_.dtype) || metadata_.at(train::kLossName) == "bce");
  inputs.push_back({target_.name, are_labels ? convert(target, target_.dtype) : target});
  return inputs;
}

float Trainer::train_on(const Batch& batch, bool updates, bool counts) {
  NamedTensors inputs = with_target(batch.inputs, batch.target);
  const char* function = updates ? "step" : train::kAccumulate;
  if (updates && ranks() > 1) {
    function = train::kStepTogether;
    const Signature together = session_.tape().function(function);
    inputs.push_back({together.inputs.back().name, Tensor::scalar(counts ? 1.0F : 0.0F)});
  }
  return session_.call(function, inputs).get("loss").item<float>();
}

float Trainer::step(const NamedTensors& inputs, const Tensor& target) {
  const auto read = [&](const char* name) { return session_.global(name).item<std::int64_t>(); };
  if (metadata_.contains(train::kOpenSchedule) && read(train::kScheduleSteps) == 0)
    fail("the schedule needs its `steps`, which only `fit` can work out");
  const std::int64_t batches = train::number_in(metadata_, train::kBatchesPerUpdate);
  return train_on({inputs, target}, batches <= 1 || read(train::kPending) + 1 >= batches);
}

NamedTensors Trainer::gradients(const NamedTensors& inputs, const Tensor& target) {
  NamedTensors results = session_.call("gradients", with_target(inputs, target));
  if (!results.empty()) results.pop_back();  // The loss.
  return results;
}

NamedTensors Trainer::parameters() { return session_.call("parameters"); }

NamedTensors Trainer::predict(const NamedTensors& inputs) { return session_.run(inputs); }

SharedDataset Trainer::open(const std::filesystem::path& path,
                            const Preparation& preparation) const {
  return open_dataset(path, session_.tape().function("predict").inputs,
                      is_integer(target_.dtype) ? Targets::kLabels : Targets::kNumbers,
                      overlaid(preparation, Preparation::from_metadata(metadata_)));
}

Evaluation Trainer::evaluate(const SharedDataset& data, std::int64_t batch_size) {
  train::Feed feed(data, batch_size, *this);
  return train::Run::evaluate(*this, feed, [] { return true; }).value_or(Evaluation());
}

Evaluation Trainer::evaluate(const Batches& batches) {
  train::Feed feed(batches, 0, *this);
  return train::Run::evaluate(*this, feed, [] { return true; }).value_or(Evaluation());
}

std::vector<Epoch> Trainer::fit(const SharedDataset& data, const FitOptions& options) {
  return train::Run(*this, data, options).finish();
}

std::vector<Epoch> Trainer::fit(const NamedTensors& inputs, const Tensor& target,
                                const FitOptions& options) {
  return fit(make_dataset(inputs, target, session_.tape().function("step").inputs), options);
}

std::vector<Epoch> Trainer::fit(const Batches& batches, const FitOptions& options) {
  return train::Run(*this, batches, options).finish();
}

float Trainer::learning_rate() const { return session_.global(train::kLearningRate).item<float>(); }

void Trainer::set_learning_rate(float rate) {
  if (!std::isfinite(rate) || rate < 0)
    fail("the learning rate must be finite and not negative, not {}", rate);
  session_.set_global(train::kLearningRate, Tensor::scalar(rate));
}

std::uint64_t Trainer::seed() const { return session_.global(train::kSeed).item<std::uint64_t>(); }

void Trainer::reseed(std::uint64_t seed) {
  if (team_) fail("a trainer must have its seed before it joins other ranks");
  session_.set_global(train::kSeed, Tensor::scalar(seed));
  if (has_global(ops::kRandomCalls))
    session_.set_global(ops::kRandomCalls, Tensor::scalar(ops::first_random_call(seed)));
}

bool Trainer::has_global(std::string_view name) const {
  return std::ranges::count(session_.tape().globals(), name, &Port::name) > 0;
}

std::int64_t Trainer::steps() const { return session_.global(train::kStep).item<std::int64_t>(); }

void Trainer::set_metadata(const std::string& key, const std::string& value) {
  session_.set_metadata(key, value);
  metadata_[key] = value;
}

void Trainer::save(const std::filesystem::path& path) {
  if (rank() != 0) return;
  if (running_ != nullptr) running_->record();
  session_.handle()->machine.save(path, [&](tape::Program& program) {
    std::vector<tape::Stored>& constants = program.constants;
    while (!constants.empty() && is_of_best_epoch(constants.back())) constants.pop_back();
    for (const auto& [name, tensor] : best_)
      constants.push_back(tape::Stored::of(train::kBestPrefix + name, tensor));
  });
}

void Trainer::export_to(const std::filesystem::path& path) {
  if (rank() == 0) train::export_model(session_, metadata_, path);
}

}  // namespace spool
