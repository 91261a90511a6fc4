#pragma once

#include <string>
#include <string_view>

#include "core/text.hpp"

namespace spool {

/// `printable`, as the text of an element or a quoted attribute in HTML or XML.
inline std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      case '\'': escaped += "&#39;"; break;
      default: escaped += letter;
    }
    // XML has no place for U+FFFE and U+FFFF, so they become U+FFFD.
    if (escaped.ends_with("\xef\xbf\xbe") || escaped.ends_with("\xef\xbf\xbf"))
      escaped.back() = '\xbd';
  }
  return escaped;
}

}  // namespace spool
