// Delimited text, row by row.
#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::data {

struct Record {
  std::int64_t row = 0;  ///< The line on which it starts, from 1.
  /// Trimmed and without their quotes. They point into the text, or into `unescaped`.
  std::vector<std::string_view> cells;
  std::forward_list<std::string> unescaped;
  /// The cells up to the last that is not empty.
  std::size_t filled = 0;
  /// A cell that opens a quote and does not close it. The quote is then taken for a letter.
  std::optional<std::size_t> unclosed;

  /// Empty beyond the end.
  std::string_view operator[](std::size_t cell) const {
    return cell < cells.size() ? cells[cell] : std::string_view();
  }
};

/// A position in a text, which must outlive it. Follows RFC 4180, with any line ends and with
/// spaces around quotes. If the delimiter is a space, several count as one.
class Records {
 public:
  Records() = default;
  Records(std::string_view text, char delimiter, std::int64_t row = 1)
      : rest_(text), delimiter_(delimiter), row_(row) {}

  /// Reads the next record that is not wholly empty, if there is one. Refuses only one that is too
  /// wide for max_memory. Polls for a cancel.
  bool next(Record& record);

  char delimiter() const { return delimiter_; }
  std::size_t bytes_left() const { return rest_.size(); }

 private:
  bool ends_cell(char c) const { return c == delimiter_ || c == '\n' || c == '\r'; }
  std::string_view read_cell(Record& record);
  std::optional<std::string_view> read_quoted(Record& record);

  std::string_view rest_;
  char delimiter_ = ',';
  std::int64_t row_ = 1;
};

}  // namespace spool::data
