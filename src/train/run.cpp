#include "train/run.hpp"

#include <algorithm>
#include <cmath>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "train/names.hpp"
#include "train/progress.hpp"
#include "train/run_plan.hpp"

namespace spool::train {
namespace {

using Clock = std::chrono::steady_clock;

bool has_nan(const Tensor& tensor) {
  const Tensor floats = convert(tensor, DType::kF32);
  return std::ranges::any_of(floats.values<float>(), [](float x) { return std::isnan(x); });
}

std::string spelt(double loss) { return std::isnan(loss) ? "NaN" : "infinite"; }

class Run {
 public:
  Run(TrainerState& trainer, RunPlan plan, const FitOptions& options, Halt& halt)
      : trainer_(trainer), options_(options), halt_(halt), plan_(std::move(plan)) {
    if (steps_ < 0 || steps_ > kMostCounted)
      fail("the tape's {} is {}, which no run reaches", quote(kStep), steps_);
  }

  std::vector<Epoch> finish() {
    begin();
    while (!is_over()) train_epoch();

    const std::int64_t best = state_.history.best_epoch;
    for (const auto& [name, value] : std::exchange(trainer_.best, {}))
      session_.set_global(name, value);
    if (best > 0 && speaks_)
      say(fmt::format("keeping the weights of epoch {}, which had the lowest validation loss",
                      best));
    state_.has_ended = true;
    if (options_.checkpoint.empty()) check_weights();
    write_files();
    return state_.history.epochs;
  }

  void record() { trainer_.set_metadata(kRunState, state_.to_json()); }

  /// The run's place counts whole updates, so batches that are waiting for one will come again.
  void drop_pending() {
    if (trainer_.batches_per_update > 1) set_counter(kPending, 0);
  }

 private:
  std::int64_t epochs_done() const { return std::ssize(state_.history.epochs); }

  /// What the NaN trap stops has diverged too, `when` the text says.
  template <class Work>
  auto trapping(std::string_view when, const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      if (!trainer_.traps_nan) throw;
      diverge(fmt::format("{}: {}", when, error.what()), "\n");
    }
  }

  void set_counter(const char* name, std::int64_t value) {
    session_.set_global(name, Tensor::scalar(value));
  }

  /// The globals that are the model's own.
  Names weights() const {
    Names names;
    for (const Port& global : session_.tape().globals()) {
      if (!global.name.starts_with(kOptimizerPrefix) && global.name != ops::kRandomCalls)
        names.push_back(global.name);
    }
    return names;
  }

  void begin() {
    drop_pending();
    if (!plan_.goes_on) trainer_.set_metadata(kFirstRate, trainer_.learning_rate_text());
    if (plan_.preparation != Preparation()) {
      for (const auto& [key, value] : plan_.preparation.to_metadata())
        trainer_.set_metadata(key, value);
    }
    if (!plan_.goes_on || state_.patience == 0) {
      trainer_.best.clear();
      state_.history.best_epoch = 0;
    }
    // A run that has ended has the weights of its best epoch.
    if (state_.has_ended && state_.history.best_epoch > 0) keep_best(state_.history.best_epoch);
    state_.has_ended = false;

    if (!trainer_.has_open_schedule) return;
    const std::int64_t updates =
        (state_.examples - 1) / state_.batch_size / trainer_.batches_per_update + 1;
    if (!plan_.goes_on) set_counter(kScheduleStart, steps_);
    set_counter(kScheduleSteps, checked_mul(updates, state_.epochs));
  }

  bool is_over() const {
    const std::int64_t best = state_.history.best_epoch;
    return epochs_done() >= state_.epochs || (best > 0 && epochs_done() - best >= state_.patience);
  }

  void train_epoch() {
    Feed& feed = plan_.training;
    Progress progress(epochs_done() + 1, state_.epochs, state_.position, feed.length(), speaks_);
    std::optional<std::uint64_t> order;
    if (state_.is_shuffled)
      order = mix(trainer_.seed(), static_cast<std::uint64_t>(state_.epoch_start));
    halt_.attempt([&] { feed.begin(order, state_.position); });

    while (const std::optional<Mean> loss = update()) {
      state_.position = feed.position();
      state_.add(++steps_, *loss);
      progress.show(state_.position, state_.epoch_loss.value());
      if (is_checkpoint_due()) write_files();
      if (options_.on_step)
        halt_.attempt([&] { options_.on_step(static_cast<float>(loss->value())); });
    }
    if (state_.epoch_loss.weight == 0)
      fail("epoch {} has no batches; an iterator gives them only once, so use a list",
           epochs_done() + 1);
    end_epoch(progress);
  }

  bool is_checkpoint_due() const {
    const std::chrono::duration<double> unsaved = Clock::now() - saved_at_;
    return (options_.checkpoint_steps > 0 && steps_ % options_.checkpoint_steps == 0) ||
           (options_.checkpoint_seconds > 0 && unsaved.count() >= options_.checkpoint_seconds);
  }

  /// This rank's batches for the next update, of which there is at least a stand-in. None, once no
  /// rank has any left.
  std::vector<Portion> next_portions() {
    std::vector<Portion> portions;
    halt_.attempt([&] {
      if (options_.poll) options_.poll();
      portions = plan_.training.next(trainer_.batches_per_update);
    });
    std::array votes{halt_ ? 1.0 : 0.0, static_cast<double>(portions.size())};
    trainer_.sum(votes);
    if (votes[0] > 0) stop();
    if (votes[1] == 0) return {};

    const std::optional<Batch>& last = plan_.training.last();
    if (!last) fail("rank {} has no batch at all", trainer_.rank());
    std::erase_if(portions, [](const Portion& portion) { return portion.examples == 0; });
    if (portions.empty()) portions.push_back({*last, 0});
    // A checkpoint has only rank 0's count of random calls, so the others must keep pace with it.
    const std::int64_t missed = trainer_.batches_per_update - std::ssize(portions);
    if (missed > 0 && trainer_.ranks() > 1 && trainer_.has_global(ops::kRandomCalls)) {
      const auto calls = static_cast<std::uint64_t>(trainer_.counter(ops::kRandomCalls));
      set_counter(ops::kRandomCalls,
                  static_cast<std::int64_t>(calls + static_cast<std::uint64_t>(missed)));
    }
    return portions;
  }

  std::optional<Mean> update() {
    const std::vector<Portion> portions = next_portions();
    if (portions.empty()) return std::nullopt;
    const auto where = [&] { return fmt::format("step {}", steps_ + 1); };
    std::array<double, 2> sums{};
    for (const Portion& portion : portions) {
      // The first batch moves the running statistics and the random numbers on, so the rest follow.
      const Turn turn{.updates = &portion == &portions.back(),
                      .counts = portion.examples > 0,
                      .is_cancellable = &portion == &portions.front()};
      const auto train = [&] {
        return halt_.cancellably([&] { return trainer_.train_on(portion.batch, turn); });
      };
      float loss = 0;
      try {
        loss = trainer_.traps_nan ? trapping(where(), train) : with_context(where, train);
      } catch (const Cancelled&) {
        halt_.keep();
        stop();
      }
      sums[0] += static_cast<double>(portion.examples) * loss;
      sums[1] += static_cast<double>(portion.examples);
    }
    trainer_.sum(sums);
    if (std::isfinite(sums[0])) return Mean{sums[0], sums[1]};

    std::string advice = "a lower learning rate, or clipping, may help";
    if (std::isnan(sums[0]) && !trainer_.traps_nan)
      advice += "; --trap-nan (trap_nan=True in Python) names the node that makes it";
    for (const Portion& portion : portions) {
      for (const auto& [name, tensor] :
           trainer_.with_target(portion.batch.inputs, portion.batch.target)) {
        if (has_nan(tensor)) advice = fmt::format("its batch has a NaN in {}", quote(name));
      }
    }
    diverge(fmt::format("the loss is {} at {}, in epoch {}: {}", spelt(sums[0]), where(),
                        epochs_done() + 1, advice));
  }

  void end_epoch(Progress& progress) {
    const char* rate = trainer_.has_global(kLastRate) ? kLastRate : kLearningRate;
    Epoch epoch{epochs_done() + 1, state_.epoch_loss.value(), 0, steps_,
                trainer_.scalar<float>(rate)};
    if (plan_.validation) epoch.validation = validate(*plan_.validation, progress);
    progress.finish(epoch);
    state_.history.epochs.push_back(epoch);
    state_.epoch_start = steps_;
    state_.position = 0;
    state_.epoch_loss = {};

    // Short epochs of a large model would spend most of their time here.
    constexpr std::chrono::milliseconds kCheap{20};
    const bool is_affordable =
        saving_takes_ < kCheap || Clock::now() - saved_at_ > 10 * saving_takes_;
    if (!is_over() && is_affordable) write_files();
  }

  Evaluation validate(Feed& feed, Progress& progress) {
    const auto poll = [&] {
      progress.show_validation(feed.position(), feed.length());
      if (options_.poll) options_.poll();
    };
    const std::optional<Evaluation> result = trapping(fmt::format("after step {}", steps_), [&] {
      return with_context("the validation data",
                          [&] { return feed.evaluate(trainer_, halt_, poll); });
    });
    if (!result) stop();
    if (!std::isfinite(result->loss))
      diverge(fmt::format("the validation loss is {} after step {}", spelt(result->loss), steps_));

    const auto best = static_cast<std::size_t>(state_.history.best_epoch);
    const std::optional<Evaluation> lowest =
        best > 0 ? state_.history.epochs[best - 1].validation : std::nullopt;
    if (state_.patience > 0 && (!lowest || result->loss < lowest->loss))
      keep_best(epochs_done() + 1);
    return *result;
  }

  void keep_best(std::int64_t epoch) {
    state_.history.best_epoch = epoch;
    trainer_.best.clear();
    for (const std::string& name : weights())
      trainer_.best.push_back({name, session_.get_global(name)});
  }

  [[noreturn]] void stop() {
    write_files();
    halt_.raise(fmt::format("the run, after step {}", steps_));
  }

  [[noreturn]] void diverge(const std::string& why, std::string_view separator = "; ") const {
    write_reports();
    if (std::error_code unknown; !std::filesystem::exists(options_.checkpoint, unknown))
      fail("{}", why);
    fail("{}{}{} is as it was last saved", why, separator, quote(options_.checkpoint.string()));
  }

  /// A gradient can be NaN where the loss is not.
  void check_weights() const {
    for (const std::string& name : weights()) {
      if (has_nan(session_.get_global(name)))
        diverge(fmt::format("{} has a NaN after step {}", quote(name), steps_));
    }
  }

  /// Only the next loss tells whether an update has gone too far.
  void check_loss(const Batch& batch) const {
    const float loss = trapping(fmt::format("after step {}", steps_), [&] {
      return trainer_.call_whole(kEvaluate, trainer_.with_target(batch.inputs, batch.target));
    });
    if (!std::isfinite(loss))
      diverge(fmt::format("the loss is {} after step {}", spelt(loss), steps_));
  }

  void write_files() {
    const Clock::time_point start = Clock::now();
    if (!options_.checkpoint.empty() && trainer_.rank() == 0) {
      check_weights();
      if (const std::optional<Batch>& last = plan_.training.last()) check_loss(*last);
      trainer_.save(options_.checkpoint);
    }
    write_reports();
    saved_at_ = Clock::now();
    saving_takes_ = saved_at_ - start;
  }

  void write_reports() const {
    if (trainer_.rank() != 0) return;
    if (!options_.log.empty()) write_log(options_.log, state_.history);
    if (!options_.plot.empty()) write_plot(options_.plot, state_.history);
  }

  TrainerState& trainer_;
  const FitOptions& options_;
  Halt& halt_;
  RunPlan plan_;
  RunState& state_ = plan_.state;
  Session& session_ = trainer_.session;
  const bool speaks_ = options_.progress && trainer_.rank() == 0;
  std::int64_t steps_ = trainer_.counter(kStep);
  Clock::time_point saved_at_ = Clock::now();
  Clock::duration saving_takes_{};
};

}  // namespace

std::vector<Epoch> fit(TrainerState& trainer, Feed::Data data, const FitOptions& options) {
  const auto lock = trainer.lock();
  if (trainer.record_run) fail("the trainer is in `fit` already");
  Halt halt(*trainer.session.handle());
  // Ranks first agree to stop before the first step.
  const auto plan = [&] { return RunPlan::of(trainer, std::move(data), options); };
  Run run(trainer, trainer.ranks() > 1 ? plan() : halt.cancellably(plan), options, halt);
  trainer.record_run = [&] { run.record(); };
  trainer.fitting = std::this_thread::get_id();
  const auto leave = [&] {
    trainer.fitting = std::thread::id();
    trainer.record_run = nullptr;
    run.record();
  };
  try {
    std::vector<Epoch> epochs = run.finish();
    leave();
    return epochs;
  } catch (...) {
    leave();
    run.drop_pending();
    throw;
  }
}

}  // namespace spool::train
