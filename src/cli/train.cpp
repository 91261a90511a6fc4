#include <spool/train.hpp>

#include <charconv>
#include <cmath>

#include "cli/bindings.hpp"
#include "cli/inputs.hpp"
#include "cli/interrupt.hpp"
#include "cli/recipe.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "onnx/source.hpp"
#include "train/names.hpp"
#include "train/progress.hpp"
#include "train/run_state.hpp"
#include "train/trainer_state.hpp"

namespace spool::cli {
namespace {

// Metadata, by which a resumed run knows its ONNX file and its head.
constexpr const char* kModelDigest = "spool.training.model_digest";
constexpr const char* kNewHead = "spool.training.new_head";

std::vector<Port> ports_of(const Values& inputs) {
  std::vector<Port> ports;
  for (const Value& input : inputs) {
    Port& port = ports.emplace_back(Port{input.name(), input.dtype(), {}, {}, {}});
    for (const auto& [size, name] : input.type().axes) {
      port.shape.push_back(size.is_constant() ? size.value() : -1);
      port.size_names.push_back(size.symbol_name().value_or(""));
      port.axis_names.push_back(name);
    }
  }
  return ports;
}

std::string digest_of(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  const std::size_t digest = std::hash<std::string_view>()(bytes);
  return fmt::format("{:016x}", digest);
}

bool is_unfinished_run(const std::filesystem::path& path) {
  if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) return false;
  try {
    const auto metadata = Tape::load(path).metadata();
    return metadata.contains(train::kRunState) &&
           !train::RunState::from_json(metadata.at(train::kRunState)).has_ended;
  } catch (const Error&) {
    return false;
  }
}

Json to_json(const Evaluation& evaluation) {
  return {{"loss", evaluation.loss},
          {"accuracy", evaluation.accuracy ? Json(*evaluation.accuracy) : Json()}};
}

struct Train {
  std::string model;
  std::string data_path;
  std::string output;
  std::string validation;
  Preparation preparation;
  Numbers image_size;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> batch_size;
  bool in_order = false;
  std::optional<std::int64_t> patience;
  bool resume = false;
  std::optional<double> checkpoint_seconds;
  std::size_t checkpoint_steps = 0;
  std::string log;
  std::string plot;
  std::optional<std::size_t> new_head;
  Recipe recipe;
  Bindings bindings;
  SessionOptions session;
  bool quiet = false;
  bool json = false;

  SharedDataset data;

  Options options() {
    return Options{
               {"MODEL", "", &model, "An ONNX file, or a training tape"},
               {"--data", "PATH", &data_path, "A table, arrays, or a folder of images", true},
               {"-o,--output", "RUN.tape", &output, "The checkpoint to write", true},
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
               {"--resume", "", &resume, "Go on from the checkpoint, if there is one"},
               {"--checkpoint-seconds", "S", &checkpoint_seconds,
                "Also save this often (default: 300)"},
               {"--checkpoint-steps", "N", &checkpoint_steps, "Also save after every N updates"},
               {"--log", "LOG.csv", &log, "Write a row for each epoch"},
               {"--plot", "CURVES.svg", &plot, "Draw the loss and the accuracy"},
               {"--new-head", "[N]", &new_head,
                "Replace the last layer by one that fits the data, or has N outputs"}} +
           recipe.options() + bindings.options() + device_options(session) +
           Options{trap_nan_option(session),
                   {"--quiet", "", &quiet, "Show no progress"},
                   json_option(json)};
  }

  void run() {
    for (const std::string& written : {output, log, plot}) {
      check_differs(written, data_path, "the data");
      check_differs(written, validation, "the validation data");
    }
    for (const std::string& written : {log, plot}) check_differs(written, model, "the model");
    train::check_checkpoint_path(output);
    for (const double size : image_size) {
      if (!(size >= 1 && size < 1e9) || size != std::floor(size))
        fail("an image cannot have the size {}", size);
      preparation.image_size.push_back(static_cast<std::int64_t>(size));
    }

    Trainer trainer = open_trainer();
    if (is_mpi_rank()) trainer.distribute();
    quiet = quiet || trainer.rank() != 0;
    if (!data) data = trainer.open(data_path, preparation);
    FitOptions options = fit_options(trainer);
    const SharedDataset held_out = open_validation(trainer);
    if (held_out) options.validation = held_out;
    introduce(trainer, held_out);

    std::optional<Evaluation> before;
    if (held_out && !(resume && trainer.steps() > 0)) {
      before = with_context("the validation data",
                            [&] { return trainer.evaluate(held_out, options.batch_size); });
      if (!quiet) train::say("before training  " + train::describe(*before));
    }
    const Interrupts interrupts;
    const std::vector<Epoch> history = trainer.fit(data, options);
    if (json && trainer.rank() == 0) report(before, history);
  }

  Trainer open_trainer() {
    std::error_code unknown;
    const bool is_tape = onnx::Source(std::filesystem::path(model)).is_tape();
    if (!is_tape) check_differs(output, model, "the model");
    if (!resume && !std::filesystem::equivalent(model, output, unknown) &&
        is_unfinished_run(output))
      fail("{} is a run that has not ended; give --resume, or remove it", quote(output));
    const bool goes_on = resume && std::filesystem::exists(output, unknown);
    if (!is_tape && !goes_on) return Trainer(compile_model(), session);

    const std::string& path = goes_on ? output : model;
    Trainer trainer = Trainer::load(path, session);
    const auto metadata = trainer.metadata();
    if (!is_tape && metadata.contains(kModelDigest) &&
        metadata.at(kModelDigest) != digest_of(model))
      fail("{} is a run of another model than {}", quote(path), quote(model));
    const std::string head = metadata.contains(kNewHead) ? metadata.at(kNewHead) : "";
    const bool has_other_head =
        new_head && (head.empty() || (*new_head > 0 && head != std::to_string(*new_head)));
    if (has_other_head || (bindings.are_given() && !resume))
      fail("the head, sizes and inputs of {} were settled when it was compiled", quote(path));
    recipe.check(trainer.session().tape(), path);
    if (recipe.lr) trainer.set_learning_rate(static_cast<float>(*recipe.lr));
    if (recipe.seed && !(resume && trainer.steps() > 0))
      trainer.reseed(static_cast<std::uint64_t>(*recipe.seed));
    return trainer;
  }

  Tape compile_model() {
    const std::filesystem::path path = model;
    TrainOptions options = recipe.settings(bindings.read());
    options.compile.metadata[kModelDigest] = digest_of(path);
    try {
      options.new_head = static_cast<std::int64_t>(new_head.value_or(0));
      if (new_head == 0) options.new_head = count_outputs(import_onnx(path, options.compile));
      if (new_head) options.compile.metadata[kNewHead] = std::to_string(options.new_head);
      return compile_training(path, options);
    } catch (const NeedsBinding& needs) {
      fail("{}\nGive {}.", needs.what(), flags_for(needs));
    }
  }

  /// Opens the data, to see how many a new head needs.
  std::int64_t count_outputs(const Graph& graph) {
    const bool has_classes = recipe.loss.empty() || recipe.loss == "cross_entropy";
    data = open_dataset(data_path, ports_of(graph.inputs),
                        has_classes ? Targets::kLabels : Targets::kNumbers, preparation);
    if (has_classes) return count_classes(*data);
    const Tensor first = data->targets(std::array<std::int64_t, 1>{});
    return first.rank() > 1 ? first.shape().back() : 1;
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

  FitOptions fit_options(Trainer& trainer) const {
    FitOptions options{.epochs = epochs,
                       .batch_size = batch_size,
                       .shuffle = !in_order,
                       .progress = !quiet,
                       .patience = patience,
                       .checkpoint = output,
                       .checkpoint_steps = static_cast<std::int64_t>(checkpoint_steps),
                       .log = log,
                       .plot = plot,
                       .resume = resume};
    options.checkpoint_seconds = checkpoint_seconds.value_or(options.checkpoint_seconds);
    options.poll = [&trainer] {
      if (!Interrupts::any()) return;
      fail("interrupted after step {}, which is saved; the same command with --resume goes on",
           trainer.steps());
    };
    return options;
  }

  void introduce(Trainer& trainer, const SharedDataset& held_out) const {
    if (quiet) return;
    std::int64_t trained = 0;
    for (const Port& weight : trainer.session().tape().function("parameters").outputs)
      trained += element_count(weight.shape);
    const std::int64_t named = std::ssize(data->preparation().classes);
    train::say(fmt::format(
        "{} {} parameters on {} examples{}{}{}",
        resume && trainer.steps() > 0 ? fmt::format("resuming at step {}:", trainer.steps())
                                      : "training",
        trained, data->size(), named > 0 ? fmt::format(" of {} classes", named) : "",
        held_out ? fmt::format(", with {} for validation", held_out->size()) : "",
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

  void report(const std::optional<Evaluation>& before, const std::vector<Epoch>& history) const {
    Json rows = Json::array();
    for (const Epoch& epoch : history) {
      rows.push_back({{"epoch", epoch.number},
                      {"step", epoch.step},
                      {"learning_rate", epoch.learning_rate},
                      {"loss", epoch.loss},
                      {"validation", epoch.validation ? to_json(*epoch.validation) : Json()},
                      {"seconds", epoch.seconds}});
    }
    print_json({{"checkpoint", output},
                {"classes", data->preparation().classes},
                {"before", before ? to_json(*before) : Json()},
                {"epochs", rows}});
  }
};

}  // namespace

Command train_command() {
  return make_command<Train>("train", "Train or fine-tune a model on data from files");
}

}  // namespace spool::cli
