#pragma once

#include <bit>
#include <cstdint>

#include "core/hash.hpp"

namespace spool {

/// A seeded shuffle of the numbers from 0 up to `count` that stores none of them, and is the same
/// on every machine. It is a Feistel network, applied again until the result is in range.
class Permutation {
 public:
  Permutation(std::int64_t count, std::uint64_t seed)
      : count_(static_cast<std::uint64_t>(count)),
        half_(static_cast<int>(std::bit_width(count_ | 15) + 1) / 2),
        seed_(mix(seed, count_)) {}

  std::int64_t operator[](std::int64_t position) const {
    auto number = static_cast<std::uint64_t>(position);
    do number = scramble(number);
    while (number >= count_);
    return static_cast<std::int64_t>(number);
  }

 private:
  std::uint64_t scramble(std::uint64_t number) const {
    constexpr std::uint64_t kRounds = 8;
    const std::uint64_t mask = (std::uint64_t{1} << half_) - 1;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const std::uint64_t low = number & mask;
      number = low << half_ | (((number >> half_) + mix(seed_ + round, low)) & mask);
    }
    return number;
  }

  std::uint64_t count_;
  int half_;  ///< Of the bits.
  std::uint64_t seed_;
};

}  // namespace spool
