// What a run has seen of its loss, and the files that show it.
#pragma once

#include <spool/train.hpp>

namespace spool::train {

struct History {
  /// The mean training loss of the updates since the point before.
  struct Point {
    std::int64_t step;
    double loss;
  };

  std::vector<Epoch> epochs;
  std::vector<Point> curve;     ///< A few hundred at most, evenly spread over the run.
  std::int64_t best_epoch = 0;  ///< Of early stopping; 0 without it.
};

/// CSV, with a row for each epoch. It has no times, so a resumed run writes the same file.
void write_log(const std::filesystem::path& path, const History& history);
/// Refuses a name that does not suit SVG.
void check_plot_path(const std::filesystem::path& path);
/// SVG: the losses, and beside them the accuracy, if there is one.
void write_plot(const std::filesystem::path& path, const History& history);

}  // namespace spool::train
