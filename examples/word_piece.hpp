// The tokeniser of uncased BERT models.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

/// Splits text at spaces and punctuation, and each word into the longest pieces of a vocabulary.
/// It has no Unicode database: it folds the case and accents of Latin (to U+017F), Greek and
/// Cyrillic letters only, and does not take Hangul or kana apart.
class WordPiece {
 public:
  /// Reads a vocab.txt, which has one piece on each line.
  explicit WordPiece(const std::filesystem::path& vocabulary);

  /// [CLS], the pieces of the UTF-8 text, and [SEP]. It is cut to `limit` ids, at least 2.
  std::vector<std::int64_t> encode(std::string_view text, std::size_t limit) const;

 private:
  void add_word(std::u32string_view word, std::vector<std::int64_t>& ids) const;

  std::unordered_map<std::u32string, std::int64_t> ids_;
};
