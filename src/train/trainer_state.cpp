#include "train/trainer_state.hpp"

#include <algorithm>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "train/names.hpp"
#include "train/settings.hpp"
#include "train/team.hpp"
#include "vm/handles.hpp"

namespace spool::train {
namespace {

Port last_input(const Tape& tape, const char* function) {
  if (!tape.metadata().contains(kLossName))
    fail("the tape was not compiled for training, and has no gradients; train its ONNX file");
  const std::vector<Port> inputs = tape.function(function).inputs;
  if (inputs.empty()) fail("the tape's function {} takes no target", quote(function));
  return inputs.back();
}

std::int64_t batches_per_update_of(const tape::Program& program) {
  return std::max<std::int64_t>(
      number_in(program.metadata, kBatchesPerUpdate, 1, kMostBatchesPerUpdate), 1);
}

bool have_one_type(const tape::Stored& a, const tape::Stored& b) {
  return a.shape == b.shape && a.dtype() == b.dtype();
}

/// Those that come before the weights of the best epoch.
std::span<const tape::Stored> own_constants(const tape::Program& program) {
  std::span constants = program.constants;
  while (!constants.empty() && constants.back().name.starts_with(kBestPrefix))
    constants = constants.first(constants.size() - 1);
  return constants;
}

NamedTensors best_weights(const tape::Program& program) {
  std::map<std::string_view, const tape::Stored*> globals;
  for (const tape::Stored& global : program.globals) globals[global.name] = &global;
  NamedTensors weights;
  for (const auto& each : std::span(program.constants).subspan(own_constants(program).size())) {
    const std::string name = each.name.substr(std::strlen(kBestPrefix));
    const auto global = globals.extract(name);
    if (!global || !have_one_type(each, *global.mapped()))
      fail("the checkpoint's constant {} fits no global", quote(each.name));
    weights.push_back({name, each.tensor()});
  }
  return weights;
}

/// Whether they compute the same, from the same globals. The names of nodes may differ.
bool are_alike(const tape::Program& a, const tape::Program& b) {
  const auto agree = [](const tape::Stored& x, const tape::Stored& y) {
    return x.name == y.name && have_one_type(x, y);
  };
  const auto are_same = [&](const tape::Stored& x, const tape::Stored& y) {
    return agree(x, y) && std::ranges::equal(std::span(x.elements.bytes(), x.elements.byte_size()),
                                             std::span(y.elements.bytes(), y.elements.byte_size()));
  };
  const auto do_same = [](const Kernel& x, const Kernel& y) {
    return x.primitive == y.primitive && x.attributes == y.attributes;
  };
  const auto code = &tape::Function::code;
  return std::ranges::equal(a.kernels, b.kernels, do_same) &&
         std::ranges::equal(a.functions, b.functions, {}, code, code) &&
         batches_per_update_of(a) == batches_per_update_of(b) &&
         std::ranges::equal(a.globals, b.globals, agree) &&
         std::ranges::equal(own_constants(a), own_constants(b), are_same);
}

/// A list of numbers and a column of them are the same to a loss.
Tensor with_rank_of(const Port& port, const Tensor& target) {
  if (target.rank() == 1 && port.shape.size() == 2 && port.shape[1] == 1)
    return target.reshaped({target.count(), 1});
  if (target.rank() == 2 && port.shape.size() == 1 && target.shape()[1] == 1)
    return target.reshaped({target.count()});
  return target;
}

}  // namespace

const tape::Program& program_of(const Tape& tape) { return tape.handle()->module->program(); }

TrainerState::TrainerState(const Tape& tape, const SessionOptions& options)
    : session(tape, options),
      target(last_input(tape, "step")),
      loss(tape.metadata().at(kLossName)),
      batches_per_update(batches_per_update_of(program_of(tape))),
      has_open_schedule(tape.metadata().contains(kOpenSchedule)),
      traps_nan(options.trap_nan),
      metadata(tape.metadata()),
      best(best_weights(program_of(tape))),
      counts_(last_input(tape, kStepTogether).name) {}

std::unique_lock<std::recursive_mutex> TrainerState::lock() {
  const std::thread::id other = fitting;
  if (other != std::thread::id() && other != std::this_thread::get_id())
    fail("another thread has the trainer in `fit`; do this from its `on_step`");
  return std::unique_lock(mutex_);
}

int TrainerState::rank() const { return team ? team->rank() : 0; }

int TrainerState::ranks() const { return team ? team->size() : 1; }

void TrainerState::sum(std::span<double> numbers) const {
  if (team) team->sum(numbers);
}

void TrainerState::follow_first_rank() {
  if (!team) return;
  const CancelShield shield;
  team->enlist(session);
  std::string run = metadata[kRunState];
  team->broadcast(run);
  metadata.erase(kRunState);
  if (!run.empty()) set_metadata(kRunState, run);
}

std::uint64_t TrainerState::seed() const { return scalar<std::uint64_t>(kSeed); }

std::string TrainerState::learning_rate_text() const {
  return fmt::format("{}", scalar<float>(kLearningRate));
}

bool TrainerState::has_global(std::string_view name) const {
  return std::ranges::count(program_of(session.tape()).globals, name, &tape::Stored::name) > 0;
}

void TrainerState::set_metadata(const std::string& key, const std::string& value) {
  session.set_metadata(key, value);
  metadata[key] = value;
}

NamedTensors TrainerState::with_target(NamedTensors inputs, const Tensor& given) const {
  const bool converts = is_float(target.dtype) || !is_float(given.dtype());
  inputs.push_back(
      {target.name, with_rank_of(target, converts ? convert(given, target.dtype) : given)});
  return inputs;
}

float TrainerState::train_on(const Batch& batch, const Turn& turn) {
  std::optional<CancelShield> shield;
  if (!turn.is_cancellable || ranks() > 1) shield.emplace();
  NamedTensors inputs = with_target(batch.inputs, batch.target);
  const char* function = turn.updates ? "step" : kAccumulate;
  if (turn.updates && ranks() > 1) {
    function = kStepTogether;
    inputs.push_back({counts_, Tensor::scalar(turn.counts ? 1.0F : 0.0F)});
  }
  if (shield) return call_whole(function, inputs);
  return number_of<float>(session.call(function, inputs), "loss");
}

float TrainerState::call_whole(const char* function, const NamedTensors& inputs) {
  const CancelShield shield;
  vm::Machine& machine = session.handle()->machine;
  const std::size_t index = machine.module().find_function(function);
  const auto& [name, ports, outputs] = machine.module().program().functions[index].signature;
  std::vector<Tensor> in_order;
  for (std::size_t i = 0; i < std::min(ports.size(), inputs.size()); ++i) {
    const Tensor* given = inputs[i].name.empty() ? &inputs[i].tensor : inputs.find(ports[i].name);
    if (given != nullptr) in_order.push_back(*given);
  }
  const auto result = std::ranges::find(outputs, "loss", &tape::Port::name);
  // The session has the words for a call that is wrong.
  if (in_order.size() != std::max(ports.size(), inputs.size()) || result == outputs.end())
    return number_of<float>(session.call(function, inputs), "loss");
  return number_of<float>(
      machine.call(index, in_order)[static_cast<std::size_t>(result - outputs.begin())], "loss");
}

void TrainerState::save(const std::filesystem::path& path) {
  check_checkpoint_path(path);
  if (rank() != 0) return;
  if (record_run) record_run();
  session.handle()->machine.save(path, [&](tape::Program& program) {
    program.constants.resize(own_constants(program).size());
    for (const auto& [name, tensor] : best)
      program.constants.push_back(tape::Stored::of(kBestPrefix + name, tensor));
  });
}

void TrainerState::restore(const std::filesystem::path& path) {
  const Tape tape = Tape::load(path);
  tape.verify();
  const tape::Program& saved = program_of(tape);
  const auto refuse = [&](std::string_view why) {
    fail("{} is a run {}; `Trainer.load` goes on from it", quote(path.string()), why);
  };
  if (const std::string other = differing_setting(saved.metadata, metadata); !other.empty())
    refuse("with other settings: " + other);
  if (!are_alike(saved, program_of(session.tape())))
    refuse("of another model, with other settings, or from another release");
  const Tensor own_rate = session.get_global(kLearningRate);
  const std::string own_rate_text = learning_rate_text();
  NamedTensors saved_best = best_weights(saved);
  const CancelShield shield;
  for (const tape::Stored& global : saved.globals) session.set_global(global.name, global.tensor());
  for (const auto& [key, value] : saved.metadata) set_metadata(key, value);
  best = std::move(saved_best);
  // The run may have changed its rate on the way, and then only a changed script has the last word.
  if (!metadata.contains(kFirstRate) || metadata.at(kFirstRate) == own_rate_text) return;
  session.set_global(kLearningRate, own_rate);
  set_metadata(kFirstRate, own_rate_text);
}

void check_checkpoint_path(const std::filesystem::path& path) {
  if (path.extension() != ".onnx" && path.extension() != ".safetensors") return;
  fail("a checkpoint is a tape, so it cannot be {}; that is for `export`, or `spool export`",
       quote(path.string()));
}

}  // namespace spool::train
