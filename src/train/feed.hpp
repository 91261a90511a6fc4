#pragma once

#include <spool/train.hpp>

#include "core/permutation.hpp"

namespace spool::train {

/// This rank's part of a batch.
struct Portion {
  Batch batch;
  /// 0 if the batch has nothing for this rank, which then has a stand-in that must not count.
  std::int64_t examples = 0;
};

/// Cuts examples into batches for the function "step", and those into a portion for each rank.
class Feed {
 public:
  using Data = std::variant<SharedDataset, Batches>;

  /// Refuses a batch size that the model cannot take, and labels that it cannot give. Ready-made
  /// batches stay as they are.
  Feed(Data data, std::int64_t batch_size, Trainer& trainer);

  /// Begins an epoch, in the order that a seed decides, or goes on with one from a `position`.
  void begin(std::optional<std::uint64_t> order = {}, std::int64_t position = 0);
  std::optional<Portion> next();

  /// The examples of all ranks that have been given; or the batches, if they are ready-made.
  std::int64_t position() const { return position_; }
  /// Where an epoch ends, and the batches that it has. Neither is known of ready-made batches.
  std::optional<std::int64_t> length() const { return length_; }
  std::optional<std::int64_t> batches() const;
  /// The same for the same data, and most likely not for other data.
  std::uint64_t fingerprint() const;

 private:
  Tensor fitted(const Tensor& target) const;

  Data data_;
  std::int64_t batch_size_;
  std::int64_t rank_;
  std::int64_t ranks_;
  Port target_;
  std::optional<std::int64_t> length_;
  std::int64_t position_ = 0;
  std::optional<Permutation> order_;
  std::function<std::optional<Batch>()> stream_;
};

}  // namespace spool::train
