#include "train/run.hpp"

#include <algorithm>
#include <cmath>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "train/names.hpp"
#include "train/team.hpp"

namespace spool::train {
namespace {

void check(const FitOptions& options) {
  if (options.epochs < 0) fail("the number of epochs cannot be {}", options.epochs);
  if (options.patience < 0) fail("the patience cannot be {}", options.patience);
  if (options.patience > 0 && holds_alternative<std::monostate>(options.validation))
    fail("patience needs validation, whose loss it watches");
  if (options.checkpoint_steps < 0 || !(options.checkpoint_seconds >= 0))
    fail("the interval between checkpoints cannot be negative");
  if (options.checkpoint_steps > 0 && options.checkpoint.empty())
    fail("checkpoint_steps needs a checkpoint to write");
}

bool has_nan(const Tensor& tensor) {
  const Tensor floats = convert(tensor, DType::kF32);
  return std::ranges::any_of(floats.values<float>(), [](float x) { return std::isnan(x); });
}

bool is_of_the_model(const Port& global) {
  return !global.name.starts_with(kOptimizerPrefix) && global.name != ops::kRandomCalls;
}

std::string spelt(double loss) { return std::isnan(loss) ? "NaN" : "infinite"; }

}  // namespace

Run::Run(Trainer& trainer, Feed::Data data, const FitOptions& options)
    : trainer_(trainer),
      options_(options),
      batches_per_update_(
          std::max<std::int64_t>(number_in(trainer.metadata_, kBatchesPerUpdate), 1)),
      steps_(trainer.steps()) {
  if (trainer.running_ != nullptr) fail("the trainer is in `fit` already");
  check(options);
  auto* dataset = std::get_if<SharedDataset>(&data);
  if (dataset != nullptr && *dataset) preparation_ = (*dataset)->preparation();

  const auto validate_on = [&](Feed::Data held_out) {
    with_context("the validation data",
                 [&] { validation_.emplace(std::move(held_out), options.batch_size, trainer); });
  };
  if (const auto* share = std::get_if<double>(&options.validation)) {
    if (dataset == nullptr) fail("a share cannot be held out of ready-made batches; give others");
    const Feed all(data, options.batch_size, trainer);  // A bad label is then named in file order.
    const Split split = hold_out(*dataset, *share, trainer.seed());
    *dataset = split.training;
    validate_on(split.validation);
  } else if (const auto* examples = std::get_if<SharedDataset>(&options.validation)) {
    validate_on(*examples);
  } else if (const auto* batches = std::get_if<Batches>(&options.validation)) {
    validate_on(*batches);
  }
  training_.emplace(std::move(data), options.batch_size, trainer);

  if (trainer.metadata_.contains(kOpenSchedule) && !training_->batches())
    fail("the number of ready-made batches is not known, so the schedule needs its `steps`");
  if (trainer.rank() == 0) {
    for (const auto& path : {options.checkpoint, options.log, options.plot}) {
      if (!path.empty()) check_writable(path);
    }
  }
  if (!options.plot.empty()) check_plot_path(options.plot);
  choose_state();
  trainer.running_ = this;
}

Run::~Run() { trainer_.running_ = nullptr; }

void Run::choose_state() {
  const std::uint64_t data = mix(training_->fingerprint(), options_.shuffle ? 1 : 0);
  if (trainer_.metadata_.contains(kRunState)) {
    const RunState last = RunState::from_json(trainer_.metadata_.at(kRunState));
    if (options_.resume && last.data != data) {
      fail(
          "the run cannot be resumed, since its data, its share for validation or its shuffling "
          "was different; without resuming, a new run begins with these weights");
    }
    goes_on_ = options_.resume ||
               (!last.has_ended && last.data == data && last.batch_size == options_.batch_size &&
                last.epochs == options_.epochs);
    if (goes_on_) state_ = last;
  }
  if (!goes_on_) state_.epoch_start = steps_;
  state_.data = data;
  state_.batch_size = options_.batch_size;
  state_.epochs = options_.epochs;
}

void Run::begin() {
  if (preparation_ != Preparation()) {
    for (const auto& [key, value] : preparation_.to_metadata()) trainer_.set_metadata(key, value);
  }
  if (!goes_on_ || options_.patience == 0) {
    trainer_.best_.clear();
    state_.history.best_epoch = 0;
  }
  // A run that has ended has the weights of its best epoch.
  if (state_.has_ended && state_.history.best_epoch > 0) keep_best(state_.history.best_epoch);
  state_.has_ended = false;
  if (trainer_.metadata_.contains(kOpenSchedule)) set_schedule();
}

void Run::set_schedule() {
  Session& session = trainer_.session_;
  const std::int64_t per_epoch = ceil_div(training_->batches().value_or(0), batches_per_update_);
  if (!goes_on_) session.set_global(kScheduleStart, Tensor::scalar(steps_));
  session.set_global(kScheduleSteps, Tensor::scalar(checked_mul(
                                         per_epoch, std::max<std::int64_t>(options_.epochs, 1))));
}

std::vector<Epoch> Run::finish() {
  begin();
  while (!is_over()) train_epoch();

  const std::int64_t best = state_.history.best_epoch;
  for (const auto& [name, value] : std::exchange(trainer_.best_, {}))
    trainer_.session_.set_global(name, value);
  if (best > 0 && options_.progress && trainer_.rank() == 0)
    say(fmt::format("keeping the weights of epoch {}, which had the lowest validation loss", best));
  state_.has_ended = true;
  if (options_.checkpoint.empty()) check_weights();
  write_checkpoint();
  record();
  return state_.history.epochs;
}

bool Run::is_over() const {
  const std::int64_t done = std::ssize(state_.history.epochs);
  const std::int64_t best = state_.history.best_epoch;
  return done >= options_.epochs || (best > 0 && done - best >= options_.patience);
}

void Run::train_epoch() {
  Progress progress(std::ssize(state_.history.epochs) + 1, options_.epochs, state_.position,
                    training_->length(), options_.progress && trainer_.rank() == 0);
  const std::uint64_t order = mix(trainer_.seed(), static_cast<std::uint64_t>(state_.epoch_start));
  stoppable([&] {
    training_->begin(options_.shuffle ? std::optional(order) : std::nullopt, state_.position);
  });

  while (const std::optional<Mean> loss = update()) {
    state_.position = training_->position();
    state_.add(++steps_, *loss);
    progress.show(state_.position, state_.epoch_loss.value());
    const std::chrono::duration<double> unsaved = Clock::now() - saved_at_;
    const bool is_due =
        (options_.checkpoint_steps > 0 && steps_ % options_.checkpoint_steps == 0) ||
        (options_.checkpoint_seconds > 0 && unsaved.count() >= options_.checkpoint_seconds);
    if (is_due) write_checkpoint();
    if (options_.on_step) stoppable([&] { options_.on_step(static_cast<float>(loss->value())); });
  }
  if (state_.epoch_loss.weight == 0) {
    fail(
        "epoch {} has no batches; an iterator gives its own only once, and a list any number of "
        "times",
        state_.history.epochs.size() + 1);
  }
  end_epoch(progress);
}

std::optional<Mean> Run::update() {
  std::vector<Portion> portions;
  stoppable([&] {
    if (options_.poll) options_.poll();
    while (std::ssize(portions) < batches_per_update_) {
      std::optional<Portion> portion = training_->next();
      if (!portion) break;
      portions.push_back(*std::move(portion));
    }
  });
  std::array votes{stop_ ? 1.0 : 0.0, static_cast<double>(portions.size())};
  if (trainer_.team_) trainer_.team_->sum(votes);
  if (votes[0] > 0) stop();
  if (votes[1] == 0) return std::nullopt;

  if (!portions.empty()) last_batch_ = portions.back().batch;
  if (!last_batch_) fail("rank {} has no batch at all", trainer_.rank());
  std::erase_if(portions, [](const Portion& portion) { return portion.examples == 0; });
  if (portions.empty()) portions.push_back({*last_batch_, 0});
  // A checkpoint has only rank 0's count of random calls, so the others must keep pace with it.
  const std::int64_t missed = batches_per_update_ - std::ssize(portions);
  if (missed > 0 && trainer_.ranks() > 1 && trainer_.has_global(ops::kRandomCalls)) {
    const auto calls = trainer_.session_.global(ops::kRandomCalls).item<std::int64_t>();
    trainer_.session_.set_global(ops::kRandomCalls, Tensor::scalar(calls + missed));
  }

  std::array<double, 2> sums{};
  with_context([&] { return fmt::format("step {}", steps_ + 1); },
               [&] {
                 for (const Portion& portion : portions) {
                   const auto examples = static_cast<double>(portion.examples);
                   sums[0] +=
                       examples *
                       trainer_.train_on(portion.batch, &portion == &portions.back(), examples > 0);
                   sums[1] += examples;
                 }
               });
  if (trainer_.team_) trainer_.team_->sum(sums);
  if (!std::isfinite(sums[0])) {
    diverge(fmt::format("the loss is {} at step {}, in epoch {}, so that step was left out",
                        spelt(sums[0]), steps_ + 1, state_.history.epochs.size() + 1));
  }
  return Mean{sums[0], sums[1]};
}

void Run::end_epoch(Progress& progress) {
  Epoch epoch{std::ssize(state_.history.epochs) + 1, state_.epoch_loss.value(), 0, steps_};
  const bool has_schedule = trainer_.has_global(kLastRate);
  epoch.learning_rate =
      trainer_.session_.global(has_schedule ? kLastRate : kLearningRate).item<float>();
  if (validation_) {
    epoch.validation = with_context("the validation data", [&] {
      return evaluate(trainer_, *validation_, [&] {
        progress.show_validation(validation_->position(), validation_->length());
        if (options_.poll) stoppable(options_.poll);
        return !stop_;
      });
    });
    if (!epoch.validation) stop();
    if (!std::isfinite(epoch.validation->loss))
      diverge(fmt::format("the validation loss is {} after step {}", spelt(epoch.validation->loss),
                          steps_));
    if (options_.patience > 0) {
      const std::int64_t best = state_.history.best_epoch;
      const std::optional<Evaluation> record =
          best > 0 ? state_.history.epochs[static_cast<std::size_t>(best - 1)].validation
                   : std::nullopt;
      if (!record || epoch.validation->loss < record->loss) keep_best(epoch.number);
    }
  }
  progress.finish(epoch);
  state_.history.epochs.push_back(epoch);
  state_.epoch_start = steps_;
  state_.position = 0;
  state_.epoch_loss = {};

  // Short epochs of a large model would spend most of their time here.
  constexpr std::chrono::milliseconds kCheap{20};
  const bool is_affordable =
      saving_takes_ < kCheap || Clock::now() - saved_at_ > 10 * saving_takes_;
  if (!is_over() && is_affordable) write_checkpoint();
}

void Run::keep_best(std::int64_t epoch) {
  state_.history.best_epoch = epoch;
  trainer_.best_.clear();
  for (const Port& global : trainer_.session_.tape().globals()) {
    if (is_of_the_model(global))
      trainer_.best_.push_back({global.name, trainer_.session_.global(global.name)});
  }
}

std::optional<Evaluation> Run::evaluate(Trainer& trainer, Feed& feed,
                                        const std::function<bool()>& poll) {
  std::array<double, 5> sums{};
  auto& [loss, weight, correct, counted, stopped] = sums;
  feed.begin();
  while (const std::optional<Portion> portion = feed.next()) {
    if (portion->examples > 0) {
      const NamedTensors results = trainer.session_.call(
          kEvaluate, trainer.with_target(portion->batch.inputs, portion->batch.target));
      const double share = results.get("weight").item<float>();
      loss += share * results.get("loss").item<float>();
      weight += share;
      if (results.find("correct") != nullptr) {
        correct += static_cast<double>(results.get("correct").item<std::int64_t>());
        counted += static_cast<double>(results.get("counted").item<std::int64_t>());
      }
    }
    stopped = poll() ? 0 : 1;
    if (stopped > 0) break;
  }
  if (trainer.team_) trainer.team_->sum(sums);
  if (stopped > 0) return std::nullopt;
  if (weight == 0) fail("it has no example that counts");
  return Evaluation{loss / weight, counted > 0 ? std::optional(correct / counted) : std::nullopt};
}

void Run::stoppable(const std::function<void()>& work) {
  try {
    if (!stop_) work();
  } catch (...) {
    stop_ = std::current_exception();
  }
}

void Run::stop() {
  write_checkpoint();
  record();
  if (stop_) std::rethrow_exception(stop_);
  fail("another rank has stopped the run, after step {}", steps_);
}

void Run::diverge(const std::string& why) {
  record();
  write_reports();
  std::error_code unknown;
  if (!std::filesystem::exists(options_.checkpoint, unknown)) fail("{}", why);
  fail("{}; {} is as it was last saved", why, quote(options_.checkpoint.string()));
}

/// A gradient can be NaN where the loss is not.
void Run::check_weights() {
  for (const Port& global : trainer_.session_.tape().globals()) {
    if (is_of_the_model(global) && has_nan(trainer_.session_.global(global.name)))
      diverge(fmt::format("{} has a NaN after step {}", quote(global.name), steps_));
  }
}

void Run::write_checkpoint() {
  const Clock::time_point start = Clock::now();
  if (!options_.checkpoint.empty() && trainer_.rank() == 0) {
    // Only the next loss tells whether an update has gone too far, so that is worked out first.
    check_weights();
    if (last_batch_) {
      const float loss =
          trainer_.session_
              .call(kEvaluate, trainer_.with_target(last_batch_->inputs, last_batch_->target),
                    {"loss"})
              .get("loss")
              .item<float>();
      if (!std::isfinite(loss))
        diverge(fmt::format("the loss is {} after step {}", spelt(loss), steps_));
    }
    trainer_.save(options_.checkpoint);
  }
  write_reports();
  saved_at_ = Clock::now();
  saving_takes_ = saved_at_ - start;
}

void Run::write_reports() const {
  if (trainer_.rank() != 0) return;
  if (!options_.log.empty()) write_log(options_.log, state_.history);
  if (!options_.plot.empty()) write_plot(options_.plot, state_.history);
}

void Run::record() { trainer_.set_metadata(kRunState, state_.to_json()); }

}  // namespace spool::train
