// Philox4x32, from "Parallel Random Numbers: As Easy as 1, 2, 3" by Salmon, Moraes, Dror and Shaw.
#pragma once

#include <array>
#include <cstdint>

namespace spool::primitives {

/// A stream of words, in blocks of four. Each block is a function of the key and a counter.
struct Philox {
  static constexpr std::array<std::uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
  static constexpr std::array<std::uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};

  std::uint64_t key;
  std::uint64_t low;  ///< The halves of the first block's counter.
  std::uint64_t high;
  std::int64_t rounds;

  /// The stream without its first blocks.
  Philox after(std::int64_t blocks) const {
    const std::uint64_t sum = low + static_cast<std::uint64_t>(blocks);
    return {key, sum, high + (sum < low ? 1 : 0), rounds};
  }

  std::array<std::uint32_t, 4> first_block() const;
};

}  // namespace spool::primitives
