// Running a training tape: steps, whole runs, checkpoints and export.
#pragma once

#include <spool/dataset.hpp>
#include <spool/training_tape.hpp>

namespace spool {

namespace train {
class TrainerState;
}  // namespace train

struct Evaluation {
  double loss = 0;
  /// The share of the labels that are predicted. Only cross-entropy and BCE have one.
  std::optional<double> accuracy{};
};

struct Epoch {
  std::int64_t number = 0;   ///< From 1.
  double loss = 0;           ///< The mean over the examples.
  double seconds = 0;        ///< 0 for one that ended before the run was resumed.
  std::int64_t step = 0;     ///< The updates so far.
  double learning_rate = 0;  ///< Of the last of them.
  std::optional<Evaluation> validation{};
};

/// Ready-made batches. Each call begins an epoch, and gives what gives them until there are none.
using Batches = std::function<std::function<std::optional<Batch>()>()>;

struct FitOptions {
  std::optional<std::int64_t> epochs{};  ///< By default, 1.
  /// Of all ranks together. The last batch may be smaller. By default 64, or the model's fixed
  /// size.
  std::optional<std::int64_t> batch_size{};
  bool shuffle = true;
  /// On standard error: a bar on a terminal, a line for each epoch elsewhere.
  bool progress = true;
  /// Called after each update, with its loss.
  std::function<void(float)> on_step{};
  /// Called between batches, those of validation too. If it or `on_step` throws, the run writes its
  /// checkpoint and passes the exception on.
  std::function<void()> poll{};
  /// Evaluated after each epoch: other examples, or the share of these to hold out.
  std::variant<std::monostate, double, SharedDataset, Batches> validation{};
  /// Stops once the validation loss has not fallen for this many epochs. However the run then ends,
  /// it ends with the weights of its best epoch. 0, the default, does neither.
  std::optional<std::int64_t> patience{};
  /// Where to save the trainer: after epochs, at the intervals below, and when the run stops.
  std::filesystem::path checkpoint{};
  double checkpoint_seconds = 300;    ///< 0 for never.
  std::int64_t checkpoint_steps = 0;  ///< Likewise.
  /// A CSV file, with a row for each epoch.
  std::filesystem::path log{};
  /// An SVG picture of the curves.
  std::filesystem::path plot{};
  /// Goes on with the trainer's last run, or else with that of `checkpoint` if the file is there,
  /// until it has had `epochs` in all. That run's epochs, batch size and patience are then the
  /// defaults, and other data is refused. Without it a new run begins, unless the last was
  /// interrupted and has the same dataset and settings.
  bool resume = false;
};

/// A session of a training tape. Class labels may be of any integer type, and other targets of any
/// type. While one thread is in `fit`, others may only predict, and read weights and gradients.
class SPOOL_API Trainer {
 public:
  explicit Trainer(const Graph& model, const TrainOptions& options = {},
                   const SessionOptions& session = {});
  /// Refuses a tape that was not compiled for training.
  explicit Trainer(const Tape& tape, const SessionOptions& session = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();
  static Trainer load(const std::filesystem::path& path, const SessionOptions& session = {});

  /// Joins the other processes of an MPI job, which must all do the same, and takes the state of
  /// rank 0. From then on each passes its own batch to `step`, `fit` and `evaluate` divide a
  /// dataset among them, and only rank 0 writes files.
  void distribute();
  int rank() const;
  int ranks() const;

  /// Trains on a batch, and returns the loss from before. If that is not finite, the update is left
  /// out. With `TrainOptions::accumulate`, only every so many calls make an update.
  float step(const NamedTensors& inputs, const Tensor& target);
  /// By weight name, in the model's layout, before any clipping. Updates nothing.
  NamedTensors gradients(const NamedTensors& inputs, const Tensor& target);
  NamedTensors parameters();
  NamedTensors predict(const NamedTensors& inputs);

  /// `open_dataset` for this model and loss. What `preparation` leaves empty is as it was in the
  /// last `fit`.
  SharedDataset open(const std::filesystem::path& path, const Preparation& preparation = {}) const;
  /// With dropout and batch norm as in `predict`.
  Evaluation evaluate(const SharedDataset& data, std::optional<std::int64_t> batch_size = {});
  Evaluation evaluate(const Batches& batches);

  /// Steps through the examples, and gives the epochs of the whole run. A loss that is not finite
  /// stops it with an error, and leaves the last checkpoint as it is.
  std::vector<Epoch> fit(const SharedDataset& data, const FitOptions& options = {});
  /// As `make_dataset` takes them.
  std::vector<Epoch> fit(const NamedTensors& inputs, const Tensor& target,
                         const FitOptions& options = {});
  /// In an MPI job, each rank has its own. To be resumed, they must come in the same order again.
  std::vector<Epoch> fit(const Batches& batches, const FitOptions& options = {});

  /// What the schedule multiplies.
  float learning_rate() const;
  void set_learning_rate(float rate);
  std::uint64_t seed() const;
  /// Decides dropout and the order of the examples from here on.
  void reseed(std::uint64_t seed);
  /// The updates so far.
  std::int64_t steps() const;
  /// The tape's, with the preparation of the data and the place that `fit` has reached.
  std::map<std::string, std::string> metadata() const;

  /// Writes a checkpoint: the tape with the present weights, the state of the optimiser and of the
  /// random numbers, and that metadata. The file appears whole or not at all.
  void save(const std::filesystem::path& path);
  /// Writes the model for inference, with its adapters merged. The extension picks the format:
  /// ".tape", ".onnx" or ".safetensors".
  void export_to(const std::filesystem::path& path);

  /// Has the calls that are under way throw `Cancelled`, and spares later ones. Any thread or a
  /// signal handler may call it. An update is made whole or not at all, and `fit` first writes its
  /// checkpoint. Among ranks a step is always finished, and the others' `fit` or `evaluate` fails.
  void cancel() noexcept;

  Session& session();

 private:
  std::unique_ptr<train::TrainerState> state_;
};

/// Whether `mpirun` or its like started this process, as one of several.
SPOOL_API bool is_mpi_rank();

}  // namespace spool
