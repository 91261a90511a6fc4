// Where the table is in a text: its delimiter, its header and its first example.
#pragma once

#include <spool/dataset.hpp>

#include <array>

#include "data/table_records.hpp"

namespace spool::data {

/// What the column to predict is called, if nobody says.
inline constexpr std::array<std::string_view, 4> kTargetNames{"target", "label", "class", "y"};

struct Column {
  std::string name;  ///< "column 1" and so on, without a header.
  std::string key;   ///< `column_key` of the name.
  std::size_t cell;  ///< Its position in a record.
  bool is_empty;     ///< In the first rows, at least.
};

struct Layout {
  Records examples;  ///< At the first.
  bool has_header = false;
  /// In the file's order, with keys that differ. An index without a name is not among them.
  std::vector<Column> columns;
  /// How many cells the header or the first example has, whichever is more, empty ones too.
  std::size_t cells = 0;
};

/// Equal for names that mean the same column.
std::string column_key(std::string_view name);

/// Judges by the first thousand rows or so. The names in `preparation` help to tell the header from
/// a title or an example. `needed` is the fewest columns that would do. Refuses a text without
/// examples. Skips no row that could be an example: one that is faulty is left to be refused.
Layout find_layout(std::string_view text, const Preparation& preparation, std::int64_t needed);

/// The names, with each that no column has cut at its commas: "a,b" is a list.
std::vector<std::string> split_lists(const std::vector<std::string>& names, const Layout& layout);

}  // namespace spool::data
