#pragma once

#include "train/history.hpp"

namespace spool::train {

/// No run counts so many steps or examples, so arithmetic on less cannot overflow.
inline constexpr std::int64_t kMostCounted = std::int64_t{1} << 53;

/// A sum that is to be divided by its weight.
struct Mean {
  double total = 0;
  double weight = 0;

  void add(const Mean& other) {
    total += other.total;
    weight += other.weight;
  }
  double value() const { return weight > 0 ? total / weight : 0; }
};

/// Tells one set of examples from another, in every release and on every processor.
struct Fingerprint {
  std::uint64_t hash = 0;
  /// Decoding and resizing may round otherwise, so images are left out of the hash. These are the
  /// means of some.
  std::vector<double> brightness{};

  bool resembles(const Fingerprint& other) const;
};

/// How far `fit` has got. With the tape's globals it is all that a run needs to go on, and it has
/// no times, so a run that was resumed leaves the same checkpoint as one that was not.
struct RunState {
  /// Accepts any text. Refuses what no run could have left, and ignores members that it does not
  /// know, which a later release may have added.
  static RunState from_json(const std::string& text);
  std::string to_json() const;

  /// Adds an update to the epoch's loss and to the curve.
  void add(std::int64_t step, const Mean& loss);

  Fingerprint data;
  std::int64_t examples = 0;  ///< 0 for ready-made batches, as is the next.
  std::int64_t batch_size = 0;
  bool is_shuffled = true;
  std::int64_t epochs = 1;
  std::int64_t patience = 0;
  bool has_ended = false;

  std::int64_t epoch_start = 0;  ///< The steps before this epoch, which decide its order.
  std::int64_t position = 0;     ///< `Feed::position`.
  Mean epoch_loss;

  History history;
  Mean point_loss;  ///< Since the curve's last point.
  std::int64_t point_steps = 0;
  std::int64_t steps_per_point = 1;
};

}  // namespace spool::train
