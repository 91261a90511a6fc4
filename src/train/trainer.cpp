#include <spool/train.hpp>

#include <cmath>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "train/export.hpp"
#include "train/names.hpp"
#include "train/replacing.hpp"
#include "train/run.hpp"
#include "train/team.hpp"

namespace spool {
namespace {

/// What is given, and for the rest what was.
Preparation overlaid(Preparation given, const Preparation& before) {
  const auto fill = [&](auto member) {
    if ((given.*member).empty()) given.*member = before.*member;
  };
  const auto as_list = [](const Preparation& each) {
    return join(each.target, std::identity(), ",");
  };
  if (given.target.empty() || as_list(given) == as_list(before)) {
    for (const auto member : {&Preparation::target, &Preparation::columns, &Preparation::classes})
      fill(member);
  }
  fill(&Preparation::image_size);
  if (given.standardize) return given;
  fill(&Preparation::mean);
  fill(&Preparation::std);
  return given;
}

bool is_training_tape(const std::filesystem::path& path) {
  if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) return false;
  try {
    return Tape::load(path).metadata().contains(train::kLossName);
  } catch (const Error&) {
    return false;
  }
}

Evaluation evaluate_all(train::TrainerState& state, train::Feed feed) {
  train::Halt halt(*state.session.handle());
  const std::optional<Evaluation> result = feed.evaluate(state, halt, [] {});
  if (!result) halt.raise("the evaluation");
  return *result;
}

}  // namespace

Trainer::Trainer(const Graph& model, const TrainOptions& options, const SessionOptions& session)
    : Trainer(compile_training(model, options), session) {}

Trainer::Trainer(const Tape& tape, const SessionOptions& session)
    : state_(std::make_unique<train::TrainerState>(tape, session)) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Trainer Trainer::load(const std::filesystem::path& path, const SessionOptions& session) {
  const Tape tape = Tape::load(path);
  tape.verify();  // Training on from damaged weights would hide the damage.
  return with_context("cannot train " + quote(path.string()),
                      [&] { return Trainer(tape, session); });
}

void Trainer::distribute() {
  const auto lock = state_->lock();
  if (state_->team) return;
  state_->team = train::Team::join();
  state_->follow_first_rank();
}

int Trainer::rank() const { return state_->rank(); }

int Trainer::ranks() const { return state_->ranks(); }

float Trainer::step(const NamedTensors& inputs, const Tensor& target) {
  const auto lock = state_->lock();
  if (state_->has_open_schedule && checked_sub(steps(), state_->counter(train::kScheduleStart)) >=
                                       state_->counter(train::kScheduleSteps))
    fail("outside a run of `fit`, the schedule needs its `steps`");
  const std::int64_t batches = state_->batches_per_update;
  return state_->train_on(
      {inputs, target},
      {.updates = batches == 1 || state_->counter(train::kPending) >= batches - 1});
}

NamedTensors Trainer::gradients(const NamedTensors& inputs, const Tensor& target) {
  NamedTensors results = session().call("gradients", state_->with_target(inputs, target));
  if (!results.empty()) results.pop_back();  // The loss.
  return results;
}

NamedTensors Trainer::parameters() { return session().call("parameters"); }

NamedTensors Trainer::predict(const NamedTensors& inputs) { return session().run(inputs); }

SharedDataset Trainer::open(const std::filesystem::path& path,
                            const Preparation& preparation) const {
  const Preparation settled = overlaid(preparation, Preparation::from_metadata(metadata()));
  SharedDataset data = open_dataset(
      path, state_->session.tape().function("predict").inputs,
      is_integer(state_->target.dtype) ? Targets::kLabels : Targets::kNumbers, settled);
  const std::vector<std::string> classes = data->preparation().classes;
  if ((state_->loss == "mse" || state_->loss == "l1") && settled.classes.empty() &&
      !classes.empty()) {
    fail(
        "{} has the classes {} to predict, and the loss {} takes numbers; use cross_entropy, or "
        "give the classes in their order",
        quote(path.string()), join(classes, quote), state_->loss);
  }
  return data;
}

Evaluation Trainer::evaluate(const SharedDataset& data, std::optional<std::int64_t> batch_size) {
  const auto lock = state_->lock();
  const Canceller::Scope cancellable(session().handle()->canceller);
  train::Feed feed(data, batch_size, *state_);
  train::check_alike(data->preparation(), Preparation::from_metadata(state_->metadata));
  return evaluate_all(*state_, std::move(feed));
}

Evaluation Trainer::evaluate(const Batches& batches) {
  const auto lock = state_->lock();
  return evaluate_all(*state_, train::Feed(batches, {}, *state_));
}

std::vector<Epoch> Trainer::fit(const SharedDataset& data, const FitOptions& options) {
  return train::fit(*state_, data, options);
}

std::vector<Epoch> Trainer::fit(const NamedTensors& inputs, const Tensor& target,
                                const FitOptions& options) {
  return fit(make_dataset(inputs, target, session().tape().function("step").inputs), options);
}

std::vector<Epoch> Trainer::fit(const Batches& batches, const FitOptions& options) {
  return train::fit(*state_, batches, options);
}

float Trainer::learning_rate() const { return state_->scalar<float>(train::kLearningRate); }

void Trainer::set_learning_rate(float rate) {
  if (!std::isfinite(rate) || rate < 0)
    fail("the learning rate must be finite and not negative, not {}", rate);
  session().set_global(train::kLearningRate, Tensor::scalar(rate));
}

std::uint64_t Trainer::seed() const { return state_->seed(); }

void Trainer::reseed(std::uint64_t seed) {
  const auto lock = state_->lock();
  session().set_global(train::kSeed, Tensor::scalar(seed));
  if (state_->has_global(ops::kRandomCalls))
    session().set_global(ops::kRandomCalls, Tensor::scalar(ops::first_random_call(seed)));
  state_->follow_first_rank();
}

std::int64_t Trainer::steps() const { return state_->counter(train::kStep); }

std::map<std::string, std::string> Trainer::metadata() const {
  const auto lock = state_->lock();
  return state_->metadata;
}

void Trainer::save(const std::filesystem::path& path) {
  const auto lock = state_->lock();
  state_->save(path);
}

void Trainer::export_to(const std::filesystem::path& path) {
  const auto lock = state_->lock();
  if (rank() != 0) return;
  const Canceller::Scope cancellable(session().handle()->canceller);
  if (is_training_tape(path))
    fail("{} is a checkpoint, which an export would replace", quote(path.string()));
  train::check_is_no_run(path);
  train::export_model(session(), state_->metadata, path);
}

void Trainer::cancel() noexcept { state_->session.cancel(); }

Session& Trainer::session() { return state_->session; }

}  // namespace spool
