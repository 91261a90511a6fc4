#pragma once

#include <cstdint>
#include <string_view>

namespace spool {

/// Mixes `value` into `seed`. The same on every machine, so that it may decide an order in a tape.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t bits = seed * 0x9e3779b97f4a7c15U + value + 1;  // SplitMix64's constants.
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

constexpr std::uint64_t mix(std::uint64_t seed, std::string_view text) {
  for (const char letter : text) seed = mix(seed, static_cast<unsigned char>(letter));
  return seed;
}

}  // namespace spool
