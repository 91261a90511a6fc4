#include "cli/train_start.hpp"

#include <array>

#include "cli/model_file.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/examples.hpp"
#include "train/digest.hpp"
#include "train/names.hpp"
#include "train/replacing.hpp"

namespace spool::cli {
namespace {

/// Metadata, by which a resumed run knows its head.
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

/// How many a new head needs.
std::int64_t count_outputs(const Graph& graph, const Recipe& recipe,
                           const TrainStart::OpenData& open_data) {
  const bool has_classes = recipe.has_cross_entropy();
  const SharedDataset examples =
      open_data(ports_of(graph.inputs), has_classes ? Targets::kLabels : Targets::kNumbers);
  if (has_classes) return count_classes(*examples);
  const Tensor first = examples->targets(std::array<std::int64_t, 1>{});
  return first.rank() > 1 ? first.shape().back() : 1;
}

Tape compile_for_run(TrainStart& start, const ModelFile& file,
                     const TrainStart::OpenData& open_data) try {
  TrainOptions options = start.recipe.settings(start.bindings.read());
  options.new_head = static_cast<std::int64_t>(start.new_head.value_or(0));
  if (start.new_head == 0) {
    const Graph graph = file.source().import(file.source().parse(), options.compile);
    options.new_head = count_outputs(graph, start.recipe, open_data);
  }
  if (start.new_head) options.compile.metadata[kNewHead] = std::to_string(options.new_head);
  return file.compile_training(options);
} catch (const NeedsBinding& needs) {
  ask_for_bindings(needs);
}

}  // namespace

Trainer TrainStart::open(const SessionOptions& session, const OpenData& open_data) {
  std::error_code unknown;
  const ModelFile file(model);
  const bool is_tape = file.source().is_tape();
  if (!is_tape) check_differs(checkpoint, model, "the model");
  if (!resume && !std::filesystem::equivalent(model, checkpoint, unknown))
    train::check_is_no_run(checkpoint);
  const bool goes_on = resume && std::filesystem::exists(checkpoint, unknown);
  if (!is_tape && !goes_on) return Trainer(compile_for_run(*this, file, open_data), session);

  const std::string& path = goes_on ? checkpoint : model;
  Trainer trainer = Trainer::load(path, session);
  auto metadata = trainer.metadata();
  if (!is_tape && metadata[train::kModelDigest] != train::digest_text(file.bytes()))
    fail("{} is a run of another model than {}", quote(path), quote(model));
  const std::string head = metadata[kNewHead];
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

}  // namespace spool::cli
