#pragma once

#include <cstdint>
#include <string_view>

#include "core/file.hpp"

namespace spool::data {

/// The CRC-32 of gzip, zip and PNG. Polls for a cancel.
std::uint32_t crc_of(std::string_view bytes);

/// `map_file`, except that a gzip file gives its contents, through a `Spill`. Refuses one that is
/// damaged or cut short, or that holds more than max_decompressed_size.
SharedBytes map_unzipped(const std::filesystem::path& path);

}  // namespace spool::data
