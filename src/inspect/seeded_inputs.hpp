// Inputs that are made up, for the tools that are given none.
#pragma once

#include <spool/runtime.hpp>

#include <set>

namespace spool {

struct Seeding {
  std::map<std::string, std::int64_t> dims{};
  std::int64_t default_size = 1;  ///< Of a free size that `dims` lacks.
  std::set<std::string> state{};  ///< The inputs to leave out, since a session gives them.
};

/// Refuses a name in `dims` that is not a free size of any input that would be seeded.
void check_dims(std::span<const Signature> functions, const Seeding& seeding);

/// Inputs that are the same on every run. Floats lie in [-1, 1); integers are 0 or 1, to be valid
/// as indices and labels. Together they must be within max_memory.
///
/// A decoder's sizes must agree, and only its exporter's names tell how. Beside a size "past...",
/// one called "total..." or "past... + ..." is that and the new tokens, and is of a mask of ones.
NamedTensors seeded_inputs(const Signature& function, const Seeding& seeding);

/// Makes the masks among a decoder's inputs those of its next call, whose cache will have grown.
void extend_masks(const Signature& function, NamedTensors& inputs);

}  // namespace spool
