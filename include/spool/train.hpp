#pragma once

#include <spool/arguments.hpp>
#include <spool/compile.hpp>

#include <functional>
#include <variant>

namespace spool {

// The optimisers have PyTorch's formulas and defaults.

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<AdamW, Adam, SGD>;

struct TrainOptions {
  /// Of the first output: "cross_entropy" (of i64 labels) or "mse". Both take the mean.
  std::string loss = "cross_entropy";
  Optimizer optimizer{};
  /// Glob patterns for the names of weights, or of the nodes that read them. A pattern that matches
  /// nothing is refused. Without any, every float weight that has an axis trains.
  std::vector<std::string> trainable{};
  /// Decides dropout, and the order of the examples in `Trainer::fit`.
  std::uint64_t seed = 0;
  CompileOptions compile{};
  /// For cross-entropy, the axis of the output that the target lacks. The target has the others, in
  /// their order and with their names.
  AxisRef class_axis = -1;
  /// Further functions for the tape. A weight of the model's, known by its name, is read as it has
  /// been trained so far. Dropout and batch norm are as in "predict".
  std::vector<NamedFunction> functions{};
};

/// A tape that trains the model, on the runtime alone. Its functions:
///
///     step(inputs..., target) -> loss                   from before it updates the weights
///     gradients(inputs..., target) -> weights', loss    updates nothing
///     predict(inputs...) -> outputs
///     parameters() -> weights                           the trainable ones, in the model's layout
///
/// The f32 global "optimizer.lr" is the learning rate.
SPOOL_API Tape compile_training(const Graph& model, const TrainOptions& options = {});

struct Epoch {
  std::int64_t number = 0;  ///< From 1.
  double loss = 0;          ///< The mean over the examples.
  double seconds = 0;
};

struct FitOptions {
  std::int64_t epochs = 1;
  std::int64_t batch_size = 64;  ///< The last batch may be smaller.
  bool shuffle = true;
  /// On standard error: a bar on a terminal, a line for each epoch elsewhere.
  bool progress = true;
  /// Called after each step, with its loss. It may throw to stop the run.
  std::function<void(float)> on_step{};
};

/// A session of a training tape. Class labels may be of any integer type.
class SPOOL_API Trainer {
 public:
  explicit Trainer(const Graph& model, const TrainOptions& options = {},
                   const SessionOptions& session = {});
  /// Refuses a tape that was not compiled for training.
  explicit Trainer(const Tape& tape, const SessionOptions& session = {});
  static Trainer load(const std::filesystem::path& path, const SessionOptions& session = {});

  /// One update. Returns the loss from before it.
  float step(const NamedTensors& inputs, const Tensor& target);
  /// By weight name, in the model's layout. Updates nothing.
  NamedTensors gradients(const NamedTensors& inputs, const Tensor& target);
  NamedTensors parameters();
  NamedTensors predict(const NamedTensors& inputs);

  /// Steps through the examples, which lie along the axis that a port calls "batch", or else the
  /// first. A loss that is not finite stops the run with an error.
  std::vector<Epoch> fit(const NamedTensors& inputs, const Tensor& target,
                         const FitOptions& options = {});

  float learning_rate() const;
  void set_learning_rate(float rate);

  /// Writes the program, weights and optimiser state as a tape, whole or not at all.
  void save(const std::filesystem::path& path) const { session_.save(path); }

  Session& session() { return session_; }

 private:
  NamedTensors with_target(NamedTensors inputs, const Tensor& target) const;

  Session session_;
  Port target_;
};

/// The share of examples whose largest score, in the first output of "predict", is at their label.
SPOOL_API double accuracy(Session& session, const NamedTensors& inputs, const Tensor& labels,
                          std::int64_t batch_size = 256);

}  // namespace spool
