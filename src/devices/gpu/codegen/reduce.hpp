#pragma once

#include "devices/gpu/codegen/planning.hpp"
#include "primitives/map.hpp"

namespace spool::gpu {

struct Reduction {
  primitives::Fold fold;
  Expression body;
  std::vector<Array> inputs;
  Shape domain;
  Shape kept;
  std::span<const std::int64_t> arguments{};
};

/// Adds the shaders that fold each result of the body. The results are dense, and not empty.
void reduce(Planning& p, const Reduction& r, const std::vector<Array>& results);

}  // namespace spool::gpu
