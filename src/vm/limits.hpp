#pragma once

#include <cstdint>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace spool::vm {

/// What the verifier cannot prove, and the host bounds instead.
struct Limits {
  /// Bytes in one tensor, in one call's workspace, or in all of a tape's splats.
  std::size_t memory = physical_memory();
  std::size_t call_depth = 1024;
  std::uint64_t steps = UINT64_MAX;  ///< Instructions in one call.

  void check_memory(std::size_t bytes, std::string_view what) const {
    if (bytes <= memory) return;
    fail("{} would take {}, and max_memory is {}", what, format_bytes(bytes), format_bytes(memory));
  }
};

}  // namespace spool::vm
