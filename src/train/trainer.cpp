#include <spool/train.hpp>

#include <algorithm>
#include <cmath>

#include "core/attributes.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "train/examples.hpp"
#include "train/optimizer.hpp"
#include "train/progress.hpp"
#include "train/random.hpp"

namespace spool {
namespace {

Port target_port(const Tape& tape) {
  for (const Signature& function : tape.functions()) {
    if (function.name == "step" && !function.inputs.empty()) return function.inputs.back();
  }
  fail("the tape was not compiled for training: it has no function 'step'");
}

void shuffle(Ints& order, Random random) {
  for (std::size_t left = order.size(); left > 1; --left)
    std::swap(order[left - 1], order[random.below(left)]);
}

}  // namespace

Trainer::Trainer(const Graph& model, const TrainOptions& options, const SessionOptions& session)
    : Trainer(compile_training(model, options), session) {}

Trainer::Trainer(const Tape& tape, const SessionOptions& session)
    : session_(tape, session), target_(target_port(tape)) {}

Trainer Trainer::load(const std::filesystem::path& path, const SessionOptions& session) {
  const Tape tape = Tape::load(path);
  tape.verify();  // Training on from damaged weights would hide the damage.
  return with_context("cannot train " + quote(path.string()),
                      [&] { return Trainer(tape, session); });
}

NamedTensors Trainer::with_target(NamedTensors inputs, const Tensor& target) const {
  const bool are_labels = is_integer(target_.dtype) && is_integer(target.dtype());
  inputs.push_back({target_.name, are_labels ? convert(target, target_.dtype) : target});
  return inputs;
}

float Trainer::step(const NamedTensors& inputs, const Tensor& target) {
  return session_.call("step", with_target(inputs, target)).get("loss").item<float>();
}

NamedTensors Trainer::gradients(const NamedTensors& inputs, const Tensor& target) {
  NamedTensors results = session_.call("gradients", with_target(inputs, target));
  if (!results.empty()) results.pop_back();  // The loss.
  return results;
}

NamedTensors Trainer::parameters() { return session_.call("parameters"); }

NamedTensors Trainer::predict(const NamedTensors& inputs) { return session_.run(inputs); }

float Trainer::learning_rate() const { return session_.global(train::kLearningRate).item<float>(); }

void Trainer::set_learning_rate(float rate) {
  if (!std::isfinite(rate) || rate < 0)
    fail("the learning rate must be finite and not negative, not {}", rate);
  session_.set_global(train::kLearningRate, Tensor::scalar(rate));
}

std::vector<Epoch> Trainer::fit(const NamedTensors& inputs, const Tensor& target,
                                const FitOptions& options) {
  if (options.epochs < 0) fail("the number of epochs cannot be {}", options.epochs);
  const train::Examples examples(inputs, target, session_.tape().function("step").inputs);
  const auto seed = session_.global(train::kSeed).item<std::uint64_t>();
  const auto steps_taken = [&] { return session_.global(train::kStep).item<std::int64_t>(); };

  std::vector<Epoch> epochs;
  while (std::ssize(epochs) < options.epochs) {
    // The order follows from the tape's state, so a run saved between epochs goes on as it would
    // have.
    Ints order = examples.in_sequence();
    if (options.shuffle)
      shuffle(order, Random(mix(seed, static_cast<std::uint64_t>(steps_taken()))));
    train::Progress progress(std::ssize(epochs) + 1, examples.count(), options);
    for_each_batch(examples, order, options.batch_size, [&](const train::Examples& batch) {
      const float loss = step(batch.inputs, batch.target);
      if (!std::isfinite(loss)) {
        fail("the loss is {} at step {}, and that step has spoilt the weights", std::abs(loss),
             steps_taken());
      }
      progress.add_batch(batch.count(), loss);
      if (options.on_step) options.on_step(loss);
    });
    epochs.push_back(progress.finish());
  }
  return epochs;
}

}  // namespace spool
