// The gradient of a table of embeddings is a scatter into zeros. If only Adam reads it, it is never
// made whole: the update adds up a few rows of it at a time.
#pragma once

#include <map>

#include "devices/cpu/planning.hpp"

namespace spool::cpu {

class SparseGradients {
 public:
  explicit SparseGradients(const Run& run);

  /// Whether the launch is such a scatter or its reader, so that `add_steps` must plan it.
  bool takes(const RunLaunch& launch) const;
  /// Call it for those launches in order.
  void add_steps(const Engine& engine, std::vector<Slot>& slots, std::vector<host::Step>& steps,
                 RunLaunch launch);

 private:
  std::map<std::size_t, RunLaunch> scatters_;  ///< By their results.
};

}  // namespace spool::cpu
