#include "train/run_plan.hpp"

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "tape/file.hpp"
#include "train/names.hpp"
#include "train/progress.hpp"
#include "train/replacing.hpp"

namespace spool::train {
namespace {

void check_paths(const FitOptions& options, bool writes) {
  check_checkpoint_path(options.checkpoint);
  if (!options.plot.empty()) check_plot_path(options.plot);
  std::set<std::filesystem::path> files;
  for (const auto& path : {options.checkpoint, options.log, options.plot}) {
    if (path.empty()) continue;
    if (writes) check_writable(path);
    std::error_code unknown;
    const auto file = weakly_canonical(absolute(path, unknown), unknown);
    if (!unknown && !is_other(status(file, unknown)) && !files.insert(file).second)
      fail("the checkpoint, the log and the picture cannot share the file {}",
           quote(path.string()));
  }
  if (!writes) return;
  constexpr auto kMagic = tape::Header().magic;
  check_is_of_kind(options.checkpoint, {kMagic.data(), kMagic.size()}, "a tape");
  check_is_of_kind(options.log, "epoch,", "a log");
  check_is_of_kind(options.plot, "<svg", "a picture");
}

void check_numbers(const FitOptions& options) {
  if (options.epochs.value_or(0) < 0) fail("the number of epochs cannot be negative");
  if (options.patience.value_or(0) < 0) fail("the patience cannot be negative");
  if (options.checkpoint_steps < 0 || !(options.checkpoint_seconds >= 0))
    fail("the interval between checkpoints cannot be negative");
  if (options.checkpoint_steps > 0 && options.checkpoint.empty())
    fail("checkpoint_steps needs a checkpoint to write");
}

std::optional<RunState> last_run(TrainerState& trainer, const FitOptions& options) {
  if (options.resume) {
    std::error_code unknown;
    const bool has_run = trainer.metadata.contains(kRunState);
    if (!has_run && trainer.rank() == 0 && std::filesystem::exists(options.checkpoint, unknown))
      trainer.restore(options.checkpoint);
    trainer.follow_first_rank();
  }
  if (!trainer.metadata.contains(kRunState)) return std::nullopt;
  return RunState::from_json(trainer.metadata.at(kRunState));
}

/// A share that is held out leaves the rest in `data`.
std::optional<Feed::Data> validation_data(Feed::Data& data, const FitOptions& options,
                                          std::uint64_t seed) {
  if (const auto* examples = std::get_if<SharedDataset>(&options.validation)) return *examples;
  if (const auto* batches = std::get_if<Batches>(&options.validation)) return *batches;
  const auto* share = std::get_if<double>(&options.validation);
  if (share == nullptr) return std::nullopt;
  if (!holds_alternative<SharedDataset>(data))
    fail("a share cannot be held out of ready-made batches; give others");
  const Split split = hold_out(std::get<SharedDataset>(data), *share, seed);
  data = split.training;
  return split.validation;
}

Preparation preparation_of(const Feed::Data& data) {
  const auto* dataset = std::get_if<SharedDataset>(&data);
  return dataset != nullptr && *dataset ? (*dataset)->preparation() : Preparation();
}

/// What keeps `next` from going on where `last` is; empty if nothing does.
std::string difference(const RunState& last, const RunState& next) {
  if (last.examples != next.examples) {
    return fmt::format(
        "it trained on {} examples, and there are now {}; is the share for validation the same?",
        last.examples, next.examples);
  }
  if (!last.data.resembles(next.data)) return "its examples were others";
  if (last.is_shuffled != next.is_shuffled)
    return last.is_shuffled ? "it was shuffled" : "it was not shuffled";
  return "";
}

}  // namespace

RunPlan RunPlan::of(TrainerState& trainer, Feed::Data data, const FitOptions& options) {
  check_numbers(options);
  check_paths(options, trainer.rank() == 0);
  const std::optional<RunState> last = last_run(trainer, options);
  if (!last && trainer.rank() == 0) check_is_no_run(options.checkpoint);
  const bool resumes = options.resume && last;
  RunState state = resumes ? last.value_or(RunState()) : RunState();
  state.epochs = options.epochs.value_or(state.epochs);
  state.patience = options.patience.value_or(state.patience);

  const std::optional<Feed::Data> held_out = validation_data(data, options, trainer.seed());
  if (state.patience > 0 && !held_out) fail("patience needs validation, whose loss it watches");
  std::optional<std::int64_t> batch_size = options.batch_size;
  if (!batch_size && state.batch_size > 0) batch_size = state.batch_size;
  Feed training(data, batch_size, trainer);
  if (trainer.has_open_schedule && !training.length())
    fail("the number of ready-made batches is not known, so the schedule needs its `steps`");

  std::optional<Feed> validation;
  if (held_out) {
    with_context("the validation data", [&] {
      check_alike(preparation_of(*held_out), preparation_of(data));
      validation.emplace(*held_out, batch_size, trainer);
    });
  }
  if (validation && training.length() &&
      validation->fingerprint().resembles(training.fingerprint()) && options.progress &&
      trainer.rank() == 0)
    say("the validation data is the training data, so it will not show overfitting");

  state.data = training.fingerprint();
  state.examples = training.length().value_or(0);
  state.batch_size = training.batch_size();
  state.is_shuffled = options.shuffle;
  bool goes_on = false;
  if (last) {
    const std::string differs = difference(*last, state);
    if (resumes && !differs.empty()) fail("the run cannot be resumed: {}", differs);
    // Nothing tells whether ready-made batches are the same.
    goes_on = resumes || (!last->has_ended && differs.empty() && training.length() &&
                          last->batch_size == state.batch_size && last->epochs == state.epochs &&
                          last->patience == state.patience);
    if (goes_on && !resumes) state = *last;
  }
  if (!goes_on) state.epoch_start = trainer.counter(kStep);
  return {std::move(training), std::move(validation), preparation_of(data), std::move(state),
          goes_on};
}

}  // namespace spool::train
