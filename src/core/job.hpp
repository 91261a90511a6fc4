// What the launcher of a parallel job tells each process, in its environment.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>

namespace spool {

struct Job {
  std::size_t processes = 1;
  std::size_t on_this_host = 1;

  /// As Open MPI, a launcher with PMI or Slurm's srun says it. The first two may run inside the
  /// third. A batch script of Slurm's is no job step, and so is one process.
  static Job current() {
    constexpr const char* kVariables[][2] = {
        {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
        {"PMI_SIZE", "MPI_LOCALNRANKS"},
        {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},  // As in "4(x2),3".
    };
    const auto number = [](const char* variable) -> std::size_t {
      const char* text = std::getenv(variable);
      return text != nullptr ? std::max(std::strtol(text, nullptr, 10), 0L) : 0;
    };
    std::size_t all = 0;
    std::size_t here = 0;
    for (const auto& [everywhere, on_host] : kVariables) {
      if (all == 0) all = number(everywhere);
      if (all != 0 && here == 0) here = std::min(number(on_host), all);
    }
    return {std::max<std::size_t>(all, 1), std::max<std::size_t>(here, 1)};
  }
};

}  // namespace spool
