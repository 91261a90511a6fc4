#pragma once

#include "core/limits.hpp"

namespace spool::vm {

/// What the verifier cannot prove, and the host bounds instead. By default, as the process does.
struct Limits {
  std::size_t memory = limit_of(Limit::kMemory);
  std::size_t call_depth = limit_of(Limit::kCallDepth);
  std::uint64_t steps = limit_of(Limit::kSteps);

  void check_memory(std::size_t bytes, std::string_view what) const {
    if (bytes > memory) refuse_excess(Limit::kMemory, bytes, memory, what);
  }
};

}  // namespace spool::vm
