// Concatenation in place. A convolution whose result is joined to others along the channels writes
// straight into the joined tensor, and a join that a later one extends is the start of that one.
#pragma once

#include <set>

#include "devices/cpu/planning.hpp"

namespace spool::cpu {

class Joins {
 public:
  /// Makes the run's launches read each tensor where it will be.
  explicit Joins(Run& run);

  /// Whether the launch writes into a joined tensor, so that `add_steps` must plan it.
  bool writes(const RunLaunch& launch) const;
  /// Call it for those launches in order.
  void add_steps(const Engine& engine, std::vector<Slot>& slots, std::vector<host::Step>& steps,
                 RunLaunch launch);

 private:
  /// Of the slots that are some columns of another. A join's own slot may be its home.
  std::map<std::size_t, SlotView> homes_;
  /// The parts that have been written: the home, and the first column.
  std::set<std::pair<std::size_t, std::int64_t>> present_;
};

}  // namespace spool::cpu
