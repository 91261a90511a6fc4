#include <spool/train.hpp>

#include <charconv>
#include <cmath>

#include "cli/inputs.hpp"
#include "cli/interrupt.hpp"
#include "cli/train_report.hpp"
#include "cli/train_start.hpp"
#include "core/cancel.hpp"
#include "core/error.hpp"
#include "train/progress.hpp"
#include "train/trainer_state.hpp"

namespace spool::cli {
namespace {

struct InterruptScope final : CancelScope {
  bool is_cancelled() override { return Interrupts::any(); }
};

/// A run that has begun saves its checkpoint when it is cancelled.
std::vector<Epoch> fit_until_interrupted(Trainer& trainer, const SharedDataset& examples,
                                         FitOptions options) {
  const Interrupts interrupts{SIGINT, SIGTERM};
  bool has_begun = false;
  options.poll = [&] {
    has_begun = true;
    poll_cancel();
  };
  try {
    InterruptScope scope;
    return trainer.fit(examples, options);
  } catch (const Cancelled&) {
    if (!has_begun) fail("interrupted before its first batch");
  }
  fail("interrupted after step {}, which is saved; the same command with --resume goes on",
       trainer.steps());
}

struct Train {
  TrainStart start;
  std::string data_path;
  std::string validation;
  Preparation preparation;
  Numbers image_size;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> batch_size;
  bool in_order = false;
  std::optional<std::int64_t> patience;
  std::optional<double> checkpoint_seconds;
  std::size_t checkpoint_steps = 0;
  std::string log;
  std::string plot;
  SessionOptions session;
  bool quiet = false;
  bool json = false;

  SharedDataset data;

  Options options() {
    return Options{
               {"MODEL", "", &start.model, "An ONNX file, or a training tape"},
               {"--data", "PATH", &data_path, "A table, arrays, or a folder of images", true},
               {"-o,--output", "RUN.tape", &start.checkpoint, "The checkpoint to write", true},
               {"--target", "COLUMN", &preparation.target, "The column, array or file to predict"},
               {"--column", "NAME", &preparation.columns,
                "One that the model reads (default: the rest)"},
               {"--class", "NAME", &preparation.classes, "The next label's name (default: sorted)"},
               {"--image-size", "H[,W]", &image_size, "Default: the model's, or the first image's"},
               {"--mean", "M[,M,M]", &preparation.mean,
                "Subtracted from columns, or from pixels of 0 to 1"},
               {"--std", "S[,S,S]", &preparation.std, "Divides them after that"},
               {"--standardize", "", &preparation.standardize,
                "Work out the mean and deviation from the data"},
               {"--validation", "PATH|FRACTION", &validation,
                "Other examples, or a share to hold out"},
               {"--epochs", "N", &epochs, "The passes through the data (default: 1)"},
               {"--batch-size", "N", &batch_size, "Of all ranks together (default: 64)"},
               {"--no-shuffle", "", &in_order, "Take the examples in their order"},
               {"--patience", "N", &patience,
                "Stop after N epochs without a lower validation loss"},
               {"--resume", "", &start.resume, "Go on from the checkpoint, if there is one"},
               {"--checkpoint-seconds", "S", &checkpoint_seconds,
                "Also save this often (default: 300)"},
               {"--checkpoint-steps", "N", &checkpoint_steps, "Also save after every N updates"},
               {"--log", "LOG.csv", &log, "Write a row for each epoch"},
               {"--plot", "CURVES.svg", &plot, "Draw the loss and the accuracy"},
               {"--new-head", "[N]", &start.new_head,
                "Replace the last layer by one that fits the data, or has N outputs"}} +
           start.recipe.options() + start.bindings.options() + device_options(session) +
           Options{trap_nan_option(session),
                   {"--quiet", "", &quiet, "Show no progress"},
                   json_option(json)};
  }

  void run() {
    for (const std::string& written : {start.checkpoint, log, plot}) {
      check_differs(written, data_path, "the data");
      check_differs(written, validation, "the validation data");
    }
    for (const std::string& written : {log, plot}) check_differs(written, start.model, "the model");
    train::check_checkpoint_path(start.checkpoint);
    for (const double size : image_size) {
      if (!(size >= 1 && size < 1e9) || size != std::floor(size))
        fail("an image cannot have the size {}", size);
      preparation.image_size.push_back(static_cast<std::int64_t>(size));
    }

    Trainer trainer = start.open(session, [&](std::span<const Port> inputs, Targets targets) {
      return data = open_dataset(data_path, inputs, targets, preparation);
    });
    if (is_mpi_rank()) trainer.distribute();
    quiet = quiet || trainer.rank() != 0;
    if (!data) data = trainer.open(data_path, preparation);
    FitOptions options = fit_options();
    const SharedDataset held_out = open_validation(trainer);
    if (held_out) options.validation = held_out;
    const bool goes_on = start.resume && trainer.steps() > 0;
    if (!quiet) introduce_run(trainer, *data, held_out.get(), goes_on);

    std::optional<Evaluation> before;
    if (held_out && !goes_on) {
      before = with_context("the validation data",
                            [&] { return trainer.evaluate(held_out, options.batch_size); });
      if (!quiet) train::say("before training  " + train::describe(*before));
    }
    const std::vector<Epoch> history = fit_until_interrupted(trainer, data, options);
    if (json && trainer.rank() == 0) print_json(run_json(start.checkpoint, *data, before, history));
  }

  /// A share of the data leaves the rest of it to train on.
  SharedDataset open_validation(Trainer& trainer) {
    if (validation.empty()) return nullptr;
    double share = 0;
    const char* end = validation.data() + validation.size();
    std::error_code unknown;
    if (std::filesystem::exists(validation, unknown) ||
        std::from_chars(validation.data(), end, share).ptr != end) {
      Preparation same = data->preparation();
      same.is_validation = true;
      return trainer.open(validation, same);
    }
    const Split split = hold_out(data, share, trainer.seed());
    data = split.training;
    return split.validation;
  }

  FitOptions fit_options() const {
    FitOptions options{.epochs = epochs,
                       .batch_size = batch_size,
                       .shuffle = !in_order,
                       .progress = !quiet,
                       .patience = patience,
                       .checkpoint = start.checkpoint,
                       .checkpoint_steps = static_cast<std::int64_t>(checkpoint_steps),
                       .log = log,
                       .plot = plot,
                       .resume = start.resume};
    options.checkpoint_seconds = checkpoint_seconds.value_or(options.checkpoint_seconds);
    return options;
  }
};

}  // namespace

Command train_command() {
  return make_command<Train>("train", "Train or fine-tune a model on data from files");
}

}  // namespace spool::cli
