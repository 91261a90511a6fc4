// Text as people save it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "core/file.hpp"

namespace spool::data {

struct Text {
  std::shared_ptr<const void> owner;
  std::string_view utf8;  ///< Well formed, with no NUL and no byte-order mark at the start.
};

/// A file in UTF-8, UTF-16 or Windows-1252. Refuses any other, by its kind or its row.
Text decode_text(const SharedBytes& file);

/// Each LF, CRLF and CR.
std::int64_t count_line_ends(std::string_view text);

/// Whether the byte is a visible character of ASCII.
inline bool is_visible(char c) { return static_cast<signed char>(c) > ' '; }
/// Without the spaces at both ends, the no-break and zero-width ones among them.
std::string_view trimmed(std::string_view text);
/// In Unicode's form C with LF for line ends, so that the same name has the same bytes.
std::string composed(std::string_view text);
/// Equal for names that differ only in letter case, letter width or the width of their spaces.
std::string folded(std::string_view text);
/// Whether the text is this word of ASCII, in any case.
inline bool is_word(std::string_view cell, std::string_view lower_case) {
  return std::ranges::equal(cell, lower_case, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
}

}  // namespace spool::data
