#include <spool/train.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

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

Ints in_sequence(std::int64_t count) {
  Ints order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  return order;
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
  return session_.call("gradients", with_target(inputs, target));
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
  const train::Examples examples(inputs, target);
  const auto seed = session_.global(train::kSeed).item<std::uint64_t>();
  const auto steps_taken = [&] { return session_.global(train::kStep).item<std::int64_t>(); };

  std::vector<Epoch> epochs;
  while (std::ssize(epochs) < options.epochs) {
    // The order follows from the tape's state, so a saved run goes on as it would have.
    Ints order = in_sequence(examples.count());
    if (options.shuffle)
      shuffle(order, Random(mix(seed, static_cast<std::uint64_t>(steps_taken()))));
    train::Progress progress(std::ssize(epochs) + 1, examples.count(), options);
    for_each_batch(examples, order, options.batch_size, [&](const train::Examples& batch) {
      const float loss = step(batch.inputs, batch.target);
      if (!std::isfinite(loss)) fail("the loss is {} at step {}", loss, steps_taken());
      progress.add_batch(batch.count(), loss);
      if (options.on_step) options.on_step(loss);
    });
    epochs.push_back(progress.finish());
  }
  return epochs;
}

double accuracy(Session& session, const NamedTensors& inputs, const Tensor& labels,
                std::int64_t batch_size) {
  if (!is_integer(labels.dtype())) fail("the labels must be integers, not {}", labels.dtype());
  const train::Examples examples(inputs, convert(labels, DType::kI64));
  std::int64_t right = 0;
  for_each_batch(
      examples, in_sequence(examples.count()), batch_size, [&](const train::Examples& batch) {
        const Tensor scores = convert(session.run(batch.inputs).at(0).tensor, DType::kF64);
        Shape predicted = scores.shape();
        if (!predicted.empty()) predicted.pop_back();
        if (predicted != batch.target.shape())
          fail("labels {} do not fit scores {}", batch.target.shape(), scores.shape());
        std::span<const double> rest = scores.values<double>();
        for (const std::int64_t label : batch.target.values<std::int64_t>()) {
          const std::span<const double> row =
              rest.first(static_cast<std::size_t>(scores.shape().back()));
          right += std::ranges::max_element(row) - row.begin() == label ? 1 : 0;
          rest = rest.subspan(row.size());
        }
      });
  return static_cast<double>(right) / static_cast<double>(labels.count());
}

}  // namespace spool
