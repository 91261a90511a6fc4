#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace spool {

/// Whether the bytes start as a gzip file does.
bool is_gzip(std::span<const std::byte> bytes);

/// The contents of a gzip file. Refuses one that is damaged, cut short, or too large for memory.
std::vector<std::byte> gunzip(std::span<const std::byte> bytes);

}  // namespace spool
