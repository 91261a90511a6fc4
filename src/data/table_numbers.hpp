// Numbers as spreadsheets write them.
#pragma once

#include "data/table_records.hpp"

namespace spool::data {

struct Number {
  double value = 0;
  /// The same, exactly, if it is whole and in range.
  std::optional<std::int64_t> whole{};
  /// The decimal mark that it has, or that its thousands imply: '.', ',' or none.
  char mark = 0;
  /// Whether the mark could as well stand between thousands, as in 1,234.
  bool is_ambiguous = false;
};

/// A decimal number with either mark, in groups of three or not, or TRUE or FALSE. One beyond the
/// range of a double is infinite.
std::optional<Number> parse_number(std::string_view cell);

/// Whether the cell is empty, or is how programs spell the lack of a number: NA, NaN, #DIV/0!.
bool is_missing(std::string_view cell);

/// Gives each column one decimal mark, and so settles what 1,234 means: by the column's other
/// numbers, or else by those of the other columns that are read, if they agree. With no decimal
/// comma anywhere, 1.234 has a decimal point unless the delimiter is a semicolon.
class DecimalMarks {
 public:
  /// `examples` is at the first row of numbers, and `is_read` has an entry for each cell.
  DecimalMarks(const Records& examples, const std::vector<bool>& is_read)
      : ahead_(examples), is_read_(is_read), first_(is_read.size()) {}

  /// Makes the number what it means there. Refuses what stays ambiguous, and a column with both
  /// marks.
  void settle(Number& number, std::size_t column, std::int64_t row) {
    if (number.mark != 0 && number.mark != first_[column].mark) decide(number, column, row);
  }

 private:
  struct Sighting {
    char mark = 0;
    std::int64_t row = 0;
  };

  /// What the whole table says, for a column that says nothing.
  struct Consensus {
    char mark = 0;
    bool is_point_plain = false;
  };

  void decide(Number& number, std::size_t column, std::int64_t row);
  void look_ahead(std::size_t column);
  const Consensus& consensus();

  Records ahead_;  ///< Goes through the table at most once, and only as far as is needed.
  std::vector<bool> is_read_;
  std::vector<Sighting> first_;  ///< The first mark in each column that can mean only one thing.
  std::optional<Consensus> consensus_;
};

}  // namespace spool::data
