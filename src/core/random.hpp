#pragma once

#include <cstdint>

#include "core/hash.hpp"

namespace spool {

/// Seeded numbers that are the same with every compiler, which those of <random>'s distributions
/// are not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(mix(seed, 0)) {}

  /// From 0 up to `bound`.
  std::uint64_t below(std::uint64_t bound) { return mix(seed_, drawn_++) % bound; }
  /// From -1 up to 1.
  double symmetric() { return static_cast<double>(below(std::uint64_t{1} << 53)) * 0x1p-52 - 1; }

 private:
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace spool
