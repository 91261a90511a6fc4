#include "core/text.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

namespace spool {
namespace {

/// The bytes in the first character, or 0 if it is malformed or a control character.
std::size_t visible_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<std::uint32_t, 3> kLowest{0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  // These would reorder the rest of the line.
  const bool sets_direction =
      (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= kLowest[length - 2] && code <= 0x10ffff && !surrogate && !sets_direction ? length
                                                                                          : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = visible_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

std::string quote(std::string_view text) { return fmt::format("'{}'", printable(text)); }

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const auto unit = static_cast<std::size_t>(std::bit_width(bytes) - 1) / 10;
  const auto scale = static_cast<double>(std::size_t{1} << (10 * unit));
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / scale, kUnits[unit - 1]);
}

}  // namespace spool
