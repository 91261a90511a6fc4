#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace spool {

/// A user's text, safe to print: control characters and malformed UTF-8 become \xNN.
std::string printable(std::string_view text);

/// `printable`, in single quotes. Every name in a message goes through it.
std::string quote(std::string_view text);

/// "12.3 MiB".
std::string format_bytes(std::size_t bytes);

/// `describe(item)` for each item, with `separator` between them.
template <class Range, class Describe>
std::string join(const Range& items, Describe describe, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += std::invoke(describe, item);
    first = false;
  }
  return text;
}

/// The quoted `name` members of the items, or "none".
template <class Range>
std::string quote_names(const Range& items) {
  if (std::empty(items)) return "none";
  return join(items, [](const auto& item) { return quote(item.name); });
}

}  // namespace spool
