#pragma once

#include "core/permutation.hpp"
#include "train/halt.hpp"
#include "train/run_state.hpp"
#include "train/trainer_state.hpp"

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

  /// Refuses a batch size that the model cannot take, and targets that the loss cannot. Ready-made
  /// batches stay as they are.
  Feed(Data data, std::optional<std::int64_t> batch_size, const TrainerState& trainer);

  /// Begins an epoch, in the order that a seed decides, or goes on with one from a `position`.
  void begin(std::optional<std::uint64_t> order = {}, std::int64_t position = 0);
  /// Of the next `count` batches, or of as many as are left.
  std::vector<Portion> next(std::int64_t count);
  /// Goes through an epoch, and calls `poll` between batches. There is no result if any rank halts:
  /// at what `poll` throws, or at anything else that is not a refusal.
  std::optional<Evaluation> evaluate(TrainerState& trainer, Halt& halt,
                                     const std::function<void()>& poll);

  /// The latest batch that was given or passed over.
  const std::optional<Batch>& last() const { return last_; }
  /// The examples of all ranks that have been given; or the batches, if they are ready-made.
  std::int64_t position() const { return position_; }
  std::int64_t batch_size() const { return batch_size_; }
  /// Where an epoch ends. That is not known of ready-made batches.
  std::optional<std::int64_t> length() const { return length_; }
  /// Empty for ready-made batches.
  const Fingerprint& fingerprint() const { return fingerprint_; }

 private:
  std::optional<Batch> next_of_stream();
  std::optional<Portion> next_portion();

  Data data_;
  std::int64_t batch_size_ = 0;
  std::int64_t rank_;
  std::int64_t ranks_;
  std::size_t axis_;  ///< Of the target's examples.
  std::optional<std::int64_t> length_;
  Fingerprint fingerprint_;
  std::int64_t position_ = 0;
  std::optional<Permutation> order_;
  std::function<std::optional<Batch>()> stream_;
  std::optional<Batch> last_;
};

/// Refuses files that were read in another way than those that the model trains on.
void check_alike(const Preparation& other, const Preparation& training);

}  // namespace spool::train
