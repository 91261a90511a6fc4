#include "word_piece.hpp"

#include <algorithm>
#include <bit>
#include <fstream>
#include <initializer_list>
#include <stdexcept>
#include <utility>

namespace {

constexpr char32_t kMalformed = 0xFFFD;

std::u32string decode(std::string_view utf8) {
  std::u32string text;
  for (std::size_t at = 0; at < utf8.size();) {
    const auto first = static_cast<unsigned char>(utf8[at++]);
    const int ones = std::countl_one(first);
    char32_t code = first & (0x7FU >> ones);
    int length = 1;
    for (; length < ones && at < utf8.size() && (utf8[at] & 0xC0) == 0x80; ++length) {
      code = code << 6 | (utf8[at++] & 0x3F);
    }
    text += ones == 0 || (ones == length && ones >= 2 && ones <= 4) ? code : kMalformed;
  }
  return text;
}

bool within(char32_t code, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::ranges::any_of(
      ranges, [&](auto range) { return code >= range.first && code <= range.second; });
}

bool is_space(char32_t code) {
  return std::u32string_view(U" \t\n\r\u00A0\u2028\u2029\u202F\u205F\u3000").find(code) !=
             std::u32string_view::npos ||
         within(code, {{0x2000, 0x200A}});
}

/// Control characters, soft hyphens, combining accents, marks of direction and so on.
bool is_dropped(char32_t code) {
  return within(code, {{0, 0x1F},
                       {0x7F, 0x9F},
                       {0xAD, 0xAD},
                       {0x300, 0x36F},
                       {0x200B, 0x200F},
                       {0x202A, 0x202E},
                       {0xFE00, 0xFE0F},
                       {0xFEFF, 0xFEFF},
                       {kMalformed, kMalformed}});
}

/// Punctuation and Chinese characters.
bool stands_alone(char32_t code) {
  return within(code, {{'!', '/'},
                       {':', '@'},
                       {'[', '`'},
                       {'{', '~'},
                       {0x2010, 0x2027},
                       {0x2030, 0x2043},
                       {0x3001, 0x3003},
                       {0x3008, 0x3011},
                       {0x3400, 0x4DBF},
                       {0x4E00, 0x9FFF}}) ||
         std::u32string_view(U"¡§«¶·»¿！（），：；？").find(code) != std::u32string_view::npos;
}

/// In lower case, and without its accent.
char32_t fold(char32_t code) {
  // Each letter after the first of a group becomes the first.
  constexpr std::u32string_view kGroups =
      U" aÀÁÂÃÄÅàáâãäåĀāĂăĄą cÇçĆćĈĉĊċČč dĎď eÈÉÊËèéêëĒēĔĕĖėĘęĚě gĜĝĞğĠġĢģ hĤĥ iÌÍÎÏìíîïĨĩĪīĬĭĮįİ"
      U" jĴĵ kĶķ lĹĺĻļĽľ nÑñŃńŅņŇň oÒÓÔÕÖòóôõöŌōŎŏŐő rŔŕŖŗŘř sŚśŜŝŞşŠš tŢţŤť uÙÚÛÜùúûüŨũŪūŬŭŮůŰűŲų"
      U" wŴŵ yÝýÿŶŷŸ zŹźŻżŽž æÆ ðÐ øØ þÞ đĐ ħĦ ĳĲ ŀĿ łŁ ŋŊ œŒ ŧŦ"
      U" αΆά εΈέ ηΉή ιΊΐΪίϊ οΌό υΎΫΰϋύ ωΏώ еЀЁѐё ђЂ гЃѓ єЄ ѕЅ іІЇї јЈ љЉ њЊ ћЋ кЌќ иЍЙйѝ уЎў џЏ";
  if (const std::size_t at = kGroups.find(code); code > 0x7F && at != std::u32string_view::npos) {
    return kGroups[kGroups.rfind(' ', at) + 1];
  }
  return within(code, {{'A', 'Z'}, {U'Α', U'Ω'}, {U'А', U'Я'}}) ? code + 0x20 : code;
}

}  // namespace

WordPiece::WordPiece(const std::filesystem::path& vocabulary) {
  std::ifstream file(vocabulary);
  std::int64_t id = 0;
  for (std::string line; std::getline(file, line); ++id) {
    if (line.ends_with('\r')) line.pop_back();
    ids_[decode(line)] = id;
  }
  if (!ids_.contains(U"[CLS]") || !ids_.contains(U"[SEP]") || !ids_.contains(U"[UNK]")) {
    throw std::runtime_error("cannot read a BERT vocabulary from '" + vocabulary.string() + "'");
  }
}

std::vector<std::int64_t> WordPiece::encode(std::string_view text, std::size_t limit) const {
  std::vector<std::int64_t> ids{ids_.at(U"[CLS]")};
  std::u32string word;
  for (const char32_t code : decode(text) + U' ') {
    if (is_space(code) || stands_alone(code)) {
      add_word(std::exchange(word, {}), ids);
      if (!is_space(code)) add_word({&code, 1}, ids);
    } else if (!is_dropped(code)) {
      word += fold(code);
    }
  }
  ids.resize(std::min(ids.size(), limit - 1));
  ids.push_back(ids_.at(U"[SEP]"));
  return ids;
}

void WordPiece::add_word(std::u32string_view word, std::vector<std::int64_t>& ids) const {
  constexpr std::size_t kLongestWord = 100;
  const std::size_t before = ids.size();
  for (std::u32string prefix; !word.empty(); prefix = U"##") {
    const auto piece = [&](std::size_t length) {
      return std::u32string(prefix).append(word, 0, length);
    };
    std::size_t length = word.size() <= kLongestWord ? word.size() : 0;
    while (length > 0 && !ids_.contains(piece(length))) --length;
    if (length == 0) {  // A word with an unknown part is unknown as a whole.
      ids.resize(before);
      ids.push_back(ids_.at(U"[UNK]"));
      return;
    }
    ids.push_back(ids_.at(piece(length)));
    word.remove_prefix(length);
  }
}
