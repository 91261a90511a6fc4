// What lies around the pixels of a PNG or JPEG file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace spool::data {

/// Whether the bytes start as a PNG or JPEG file does.
bool is_image(std::span<const std::byte> bytes);

/// How the stored rows and columns make the upright image.
struct Orientation {
  bool transposed = false;
  bool rows_reversed = false;
  bool columns_reversed = false;

  bool operator==(const Orientation&) const = default;
};

enum class Reach : std::uint8_t {
  kHeader,  ///< Up to the pixels, and that there is an end.
  kWhole,
};

/// Accepts any bytes. Refuses what the decoder would miss or could not bear: a file that is cut
/// short, a wrong checksum, a table that is too long, and scans without end.
Orientation check_image(std::span<const std::byte> bytes, Reach reach);

}  // namespace spool::data
