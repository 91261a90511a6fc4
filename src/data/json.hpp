// JSON that came from outside.
#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string_view>

#include "core/limits.hpp"

namespace spool::data {

using Json = nlohmann::json;

/// Malformed text gives a value that `is_discarded`. Text that would pass max_nesting or max_memory
/// is refused as `what` before any of it is built, since copying or printing a value recurses.
inline Json parse_json(std::string_view text, std::string_view what) {
  constexpr std::uint64_t kBytesPerToken = 64;
  std::uint64_t depth = 0, deepest = 0, tokens = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if (c == ']' || c == '}') {
      if (depth > 0) --depth;
    } else if (c == '[' || c == '{' || c == ',' || c == ':') {
      ++tokens;
      if (c == '[' || c == '{') deepest = std::max(deepest, ++depth);
    }
  }
  check_limit(Limit::kNesting, deepest, what);
  check_limit(Limit::kMemory, text.size() + tokens * kBytesPerToken, what);
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace spool::data
