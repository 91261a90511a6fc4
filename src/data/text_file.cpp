#include "data/text_file.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/text.hpp"
#include "data/spill.hpp"
#include "data/stored_array.hpp"

namespace spool::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\uFEFF";

Text text_in(const SharedBytes& file) { return {file.owner, as_text(file.bytes)}; }

/// Refuses a file of a well-known kind that is no table.
void check_kind(std::span<const std::byte> bytes) {
  const std::string_view all = as_text(bytes), start = all.substr(0, 1024);
  const std::string_view members =
      all.substr(all.size() - std::min(all.size(), std::size_t{1} << 16));
  const auto lists = [&](const char* name) { return members.find(name) != members.npos; };
  if (start.starts_with("\xd0\xcf\x11\xe0") ||
      (start.starts_with("PK\3\4") && (lists("xl/workbook") || lists("content.xml"))))
    fail("it is a workbook (.xlsx, .xls, .ods), not text; save the table as CSV");
  // Plain text may have the mark of a binary format by chance, as "mustard" has that of tar.
  const auto is_control = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  const bool is_suspect = std::ranges::any_of(start, is_control) ||
                          start.starts_with("version https:") || trimmed(start).starts_with('<');
  if (is_suspect && identify_file(bytes)) refuse_foreign(bytes, "a table");
}

const utf8proc_uint8_t* code_units(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::int64_t row_at(std::string_view text, std::size_t offset) {
  return 1 + count_line_ends(text.substr(0, offset));
}

/// By the mark, or else by the zero bytes that digits and delimiters have in UTF-16.
const char* find_utf16(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  bytes = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  if (more <= bytes.size() / 8 || more < 4 * fewer) return nullptr;
  return zeros[0] < zeros[1] ? "UTF-16LE" : "UTF-16BE";
}

/// Refuses text that is in UTF-8 only in part, since its names would be read in two ways.
bool is_utf8(std::string_view bytes) {
  bool has_sequence = false;
  std::optional<std::size_t> stray;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (at % (1 << 20) == 0) poll_cancel();
    if ((bytes[at] & 0x80) == 0) continue;
    utf8proc_int32_t code = 0;
    const auto length = utf8proc_iterate(code_units(bytes) + at, std::ssize(bytes) - at, &code);
    if (length > 0) {
      has_sequence = true;
      at += static_cast<std::size_t>(length) - 1;
    } else if (!stray) {
      stray = at;
    }
  }
  if (stray && has_sequence) {
    fail("row {} is not in UTF-8, as other text in the file is; save all of it as UTF-8",
         row_at(bytes, *stray));
  }
  return !stray;
}

Text transcode(std::string_view bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    fail("this system cannot read {}; save the file as UTF-8", encoding);
  }
  const std::unique_ptr<void, decltype(&iconv_close)> closer(converter, iconv_close);

  Spill spill;
  std::vector<char> chunk(1 << 16);
  char* in = const_cast<char*>(bytes.data());
  std::size_t left = bytes.size();
  for (bool is_stuck = false; left > 0 && !is_stuck;) {
    char* out = chunk.data();
    std::size_t room = chunk.size();
    is_stuck = iconv(converter, &in, &left, &out, &room) == std::size_t(-1) && errno != E2BIG;
    spill.append(std::as_bytes(std::span(chunk.data(), out)));
  }
  Text text = text_in(std::move(spill).finish());
  if (left > 0) {
    fail("row {} is not text in UTF-8 or {}; save the file as UTF-8",
         row_at(text.utf8, text.utf8.size()), encoding);
  }
  return text;
}

/// Text that is malformed stays as it is. So does text too long for a name, since sorting accents
/// takes quadratic time.
std::string map_unicode(std::string_view text, int options) {
  constexpr std::size_t kLongestName = 1024;
  if (text.size() > kLongestName) return std::string(text);
  utf8proc_uint8_t* mapped = nullptr;
  const auto length =
      utf8proc_map(code_units(text), std::ssize(text), &mapped,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, decltype(&std::free)> owner(mapped, std::free);
  if (length == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return length < 0 ? std::string(text) : std::string(mapped, mapped + length);
}

}  // namespace

Text decode_text(const SharedBytes& file) {
  check_kind(file.bytes);
  Text text = text_in(file);
  const char* const utf16 = find_utf16(text.utf8);
  if (utf16 != nullptr) text = transcode(text.utf8, utf16);
  if (const std::size_t nul = text.utf8.find('\0'); nul != std::string_view::npos) {
    fail("row {} has a NUL byte, so this is a binary file or a damaged one",
         row_at(text.utf8, nul));
  }
  if (!is_utf8(text.utf8)) text = transcode(text.utf8, "WINDOWS-1252");
  while (text.utf8.starts_with(kByteOrderMark)) text.utf8.remove_prefix(kByteOrderMark.size());
  return text;
}

std::int64_t count_line_ends(std::string_view text) {
  std::int64_t count = 0;
  char previous = 0;
  for (const char c : text) {
    if (c == '\r' || (c == '\n' && previous != '\r')) ++count;
    previous = c;
  }
  return count;
}

std::string_view trimmed(std::string_view text) {
  static constexpr std::array kSpaces{" "sv,      "\t"sv,     "\r"sv,     "\n"sv,     "\u00A0"sv,
                                      "\u2009"sv, "\u200B"sv, "\u202F"sv, "\u3000"sv, "\uFEFF"sv};
  while (!text.empty() && !(is_visible(text.front()) && is_visible(text.back()))) {
    const std::size_t before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
    if (text.size() == before) break;
  }
  return text;
}

std::string composed(std::string_view text) { return map_unicode(text, UTF8PROC_NLF2LF); }

std::string folded(std::string_view text) {
  std::string key = map_unicode(
      trimmed(text), UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE | UTF8PROC_STRIPCC);
  const auto are_spaces = [](char a, char b) { return a == ' ' && b == ' '; };
  key.erase(std::unique(key.begin(), key.end(), are_spaces), key.end());
  return key;
}

}  // namespace spool::data
