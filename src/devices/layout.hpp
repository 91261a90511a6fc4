// Where a run's tensors go: each temporary has a place in the workspace for as long as it is
// needed, and a result takes over an input's memory where it may.
#pragma once

#include <map>

#include "devices/device.hpp"

namespace spool {

/// What a device's way of doing a launch asks of memory.
struct MemoryNeeds {
  RunLaunch launch;
  std::size_t scratch_bytes = 0;
  /// Pairs of a result and an input that may be one buffer, because each element of the input is
  /// read before the same element of the result is written. The layout takes those that it can.
  std::vector<std::pair<std::size_t, std::size_t>> in_place{};
  /// Whether it touches only a part of its result when that is in place.
  bool is_update = false;
};

struct Address {
  Slot::Role role;
  std::size_t port;
  const void* constant;
  std::size_t offset;  ///< In bytes.

  /// The buffer that it is in, this time.
  const void* base(std::span<const void* const> ports, const void* workspace) const {
    if (role == Slot::Role::kConstant) return constant;
    return role == Slot::Role::kTemporary ? workspace : ports[port];
  }
  bool operator==(const Address&) const = default;
};

struct Layout {
  std::vector<Address> addresses;       ///< Of each slot.
  std::vector<std::size_t> scratch;     ///< For each step, an offset in the workspace.
  std::vector<std::size_t> live_bytes;  ///< For each step, as in `LaunchCost`.
  std::size_t workspace_bytes = 0;
  std::map<std::size_t, std::size_t> overwritten;

  /// As `Plan::overwritten_by`.
  std::optional<std::size_t> overwritten_by(std::size_t output) const {
    const auto found = overwritten.find(output);
    return found != overwritten.end() ? std::optional(found->second) : std::nullopt;
  }
};

Layout lay_out(std::vector<Slot> slots, std::span<const MemoryNeeds* const> steps,
               std::size_t alignment);

}  // namespace spool
