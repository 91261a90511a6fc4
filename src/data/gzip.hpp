#pragma once

#include "core/file.hpp"

namespace spool {

/// Whether the bytes start as a gzip file does.
bool is_gzip(std::span<const std::byte> bytes);

/// `map_file`, except that a gzip file gives its contents, through a `Spill`. Refuses one that is
/// damaged or cut short.
SharedBytes map_unzipped(const std::filesystem::path& path);

}  // namespace spool
