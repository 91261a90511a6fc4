#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "core/hash.hpp"

namespace spool::train {

/// A hash that checkpoints keep, so it must never change: the length, into which each 8 bytes are
/// mixed as a little-endian number.
inline std::uint64_t digest(std::span<const std::byte> bytes) {
  std::uint64_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(hash)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    hash = mix(hash, word);
  }
  return hash;
}

/// As the metadata holds it.
inline std::string digest_text(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", digest(bytes));
}

}  // namespace spool::train
