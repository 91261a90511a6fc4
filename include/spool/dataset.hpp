// Examples to train on, in memory or in files. docs/data.md describes the files.
#pragma once

#include <spool/runtime.hpp>

#include <filesystem>
#include <map>

namespace spool {

/// Several examples: a tensor for each of the model's inputs, and what it should predict.
struct Batch {
  NamedTensors inputs;
  Tensor target;
};

/// How files become a model's inputs and its target. What is left empty is worked out from the data
/// and the model. A trained tape keeps the result, so that later files are read in the same way.
struct Preparation {
  /// The columns of a table, or the array of an archive, to predict.
  std::vector<std::string> target{};
  /// The columns of a table that the model reads, in its order.
  std::vector<std::string> columns{};
  /// The names of labels 0, 1, 2 and so on. None, if the data has them as numbers.
  std::vector<std::string> classes{};
  /// Height and width, or one number for both.
  std::vector<std::int64_t> image_size{};
  /// A pixel goes from 0 to 1, and then becomes (pixel - mean) / std. One number, or one for each
  /// channel. Other numbers become (x - mean) / std if these are given, with one for each feature.
  std::vector<double> mean{};
  std::vector<double> std{};
  /// Work out from the data whichever of `mean` and `std` is empty. Metadata does not keep this.
  bool standardize = false;
  /// Of data that comes in parts, open the one for validation, and not the one for training.
  /// Metadata does not keep this.
  bool is_validation = false;

  /// What a tape's or an ONNX model's metadata holds of it; nothing, if that has none.
  SPOOL_API static Preparation from_metadata(const std::map<std::string, std::string>& metadata);
  SPOOL_API std::map<std::string, std::string> to_metadata() const;

  bool operator==(const Preparation&) const = default;
};

/// Examples that can be read in any order. Derive from it for a source of your own.
class SPOOL_API Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  /// These examples, each from 0 up to `size`, as one batch.
  virtual Batch take(std::span<const std::int64_t> examples) const = 0;
  /// Only their targets. Override it if that is cheaper, since all labels are read before a run.
  virtual Tensor targets(std::span<const std::int64_t> examples) const {
    return take(examples).target;
  }
  /// Where an example's target comes from, for messages: "'a.csv', row 12, column 'label'".
  virtual std::string place(std::int64_t example) const {
    return "example " + std::to_string(example);
  }
  /// How the examples were made, with all that was worked out. A trained tape keeps it.
  virtual Preparation preparation() const { return {}; }
};

using SharedDataset = std::shared_ptr<const Dataset>;

/// Shares the tensors. The examples lie along the axis that a port calls "batch", or else the
/// first. `ports` are the model's inputs, and then the target.
SPOOL_API SharedDataset make_dataset(NamedTensors inputs, Tensor target,
                                     std::span<const Port> ports = {});

/// What the loss takes.
enum class Targets : std::uint8_t {
  kLabels,   ///< Classes, which come as i64. A number that is not whole is refused.
  kNumbers,  ///< Anything else. Names of classes become their labels here too.
};

/// Opens a table, arrays or a folder of images, whichever is there, for a model with these inputs.
/// The examples stay in files, so the private memory does not grow with their number. Those
/// files must not change while the dataset lives.
SPOOL_API SharedDataset open_dataset(const std::filesystem::path& path,
                                     std::span<const Port> inputs,
                                     Targets targets = Targets::kLabels,
                                     const Preparation& preparation = {});

/// An image, a table or an array, as the input of a model that was trained with `preparation`. A
/// folder gives all its images as one batch.
SPOOL_API Tensor read_input(const std::filesystem::path& path, const Port& input,
                            const Preparation& preparation = {});

struct Split {
  SharedDataset training;
  SharedDataset validation;
};

/// Holds out a random share of the examples, which the seed decides. Both parts get at least one.
SPOOL_API Split hold_out(const SharedDataset& data, double share, std::uint64_t seed = 0);

}  // namespace spool
