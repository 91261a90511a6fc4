// Colour for text on a terminal.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace spool {

/// The values are ECMA-48's.
enum class Colour : std::uint8_t {
  kBold = 1,
  kFaint = 2,
  kRed = 31,
  kGreen,
  kYellow,
  kBlue,
  kMagenta,
  kCyan,
  kBrightGreen = 92,
  kBrightYellow,
  kBrightBlue,
  kBrightMagenta,
};

/// Colours text, or leaves it plain.
class Paint {
 public:
  explicit Paint(bool is_on = false) : is_on_(is_on) {}

  /// On for a terminal, unless NO_COLOR is set to anything or TERM is "dumb".
  static Paint for_file(int descriptor) {
    const auto setting = [](const char* name) {
      const char* text = std::getenv(name);
      return std::string_view(text != nullptr ? text : "");
    };
    return Paint(::isatty(descriptor) != 0 && setting("NO_COLOR").empty() &&
                 setting("TERM") != "dumb");
  }

  std::string operator()(Colour colour, std::string text) const {
    if (!is_on_) return text;
    return "\x1b[" + std::to_string(static_cast<int>(colour)) + "m" + text + "\x1b[0m";
  }

 private:
  bool is_on_;
};

}  // namespace spool
