// Compiling a model with its loss, gradients and optimiser. docs/training.md is the guide.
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

/// What the learning rate is multiplied by at each update: it rises to 1, and then decays.
struct Schedule {
  /// "constant", or the way down to `floor`: "linear", "cosine" or "exponential".
  std::string decay = "constant";
  /// The number of updates in which it rises; or, if under 1, their share of `steps`.
  double warmup = 0;
  /// The updates until the decay ends, those of the warm-up included. 0 leaves it to
  /// `Trainer::fit`, which runs through the whole schedule in its epochs.
  std::int64_t steps = 0;
  double floor = 0;
};

/// The settings of the operation `cross_entropy`.
struct CrossEntropy {
  std::vector<double> weight{};  ///< Of each class.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  /// Whether the target is the probabilities of the classes, and not labels.
  bool probabilities = false;
};

struct CustomLoss {
  /// Gives a float of rank 0, a mean over the examples. It may read any input and output.
  std::function<Value(const Graph& model, const Value& target)> function;
  /// A free size with the name of one of the model's is that size.
  Type target;
};

/// A name is "cross_entropy", "bce", "mse" or "l1": that operation, on the model's first output.
/// The first two take logits, so where that output is a softmax or a sigmoid, they take its input.
using Loss = std::variant<std::string, CrossEntropy, CustomLoss>;

/// Low-rank adaptation: a weight W stays frozen, and the model reads W + alpha / rank · B A.
struct Lora {
  std::int64_t rank = 8;
  std::optional<double> alpha{};  ///< By default, twice the rank.
  /// Patterns, as in `TrainOptions::trainable`. By default, each weight that is read only as the
  /// matrix of a product or the kernel of a convolution.
  std::vector<std::string> targets{};
};

struct TrainOptions {
  Loss loss = "cross_entropy";
  Optimizer optimizer{};
  /// Glob patterns for the names of weights, or of the nodes that read them. Brackets and `?` stand
  /// for themselves if any weight matches so. A pattern that matches nothing is refused. Without
  /// any, every float weight trains, unless there is `lora`. Adapters and a new head always train.
  std::vector<std::string> trainable{};
  /// Decides dropout, new weights, and the order of the examples in `Trainer::fit`.
  std::uint64_t seed = 0;
  CompileOptions compile{};
  /// For cross-entropy, the axis of the output that the target lacks. The target has the others, in
  /// their order and with their names.
  AxisRef class_axis = -1;
  /// Further functions for the tape. A weight of the model's, known by its name, is read as it has
  /// been trained so far. Dropout and batch norm are as in "predict".
  std::vector<NamedFunction> functions{};
  Schedule schedule{};
  /// Limits each element of each gradient to this size; 0 does not.
  double clip_value = 0;
  /// After that, scales the gradients down to this joint 2-norm; 0 does not.
  double clip_norm = 0;
  /// The batches in one update, which is as if they had been one.
  std::int64_t accumulate = 1;
  /// For an ONNX model: replaces its last layer by a fresh one with this many outputs; 0 does not.
  std::int64_t new_head = 0;
  std::optional<Lora> lora{};
};

/// A tape that trains the model, on the runtime alone. docs/training.md lists its functions and
/// globals. The chief ones are
///
///     step(inputs..., target) -> loss                   from before it updates the weights
///     gradients(inputs..., target) -> weights', loss    updates nothing
///     predict(inputs...) -> outputs
///     parameters() -> weights                           the trainable ones, in the model's layout
SPOOL_API Tape compile_training(const Graph& model, const TrainOptions& options = {});
/// Of an ONNX model, which the tape remembers, so that an export is that model with new weights.
SPOOL_API Tape compile_training(const std::filesystem::path& onnx,
                                const TrainOptions& options = {});
SPOOL_API Tape compile_training(std::span<const std::byte> onnx, const TrainOptions& options = {});

}  // namespace spool
