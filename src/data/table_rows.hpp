// The rows of a table as examples.
#pragma once

#include "core/scalar.hpp"
#include "data/table_classes.hpp"
#include "data/table_columns.hpp"

namespace spool::data {

/// An example is words: its row, each target, and then the elements of each input. A target is the
/// number of a class's name, or else a label, or the bits of a double for `Targets::kNumbers`.
using Word = std::int64_t;

std::size_t words_of(const TableInput& input);
std::size_t words_of(const Selection& selection);

/// "'a.csv', row 12, column 'label'". The file is quoted already.
std::string place_of(std::string_view file, std::int64_t row, const Column& column);

/// Every refusal names the file, the row and the column. The arguments must outlive it.
class RowParser {
 public:
  RowParser(std::string_view file, const Layout& layout, const Selection& selection,
            Targets targets, const Preparation& preparation);

  /// Writes the next example, if there is one.
  bool next(Word* words);

  /// Of the classes so far, by their numbers. None, if the targets are not names.
  std::span<const std::string> names() const {
    return has_names_ ? classes_.names() : std::span<const std::string>();
  }

  /// Whether all the targets so far are integers that a double holds exactly.
  bool are_targets_whole() const { return are_targets_whole_; }

 private:
  [[noreturn]] void refuse(std::size_t cell, std::string_view cause) const;
  void check_shape() const;
  void check_for_totals() const;

  // Their refusals go on from the cell's text.
  std::optional<Number> number(const Column& column);
  Scalar element(const Feature& feature, DType dtype);
  Word target(const Column& column);
  void check_name(std::string_view cell, bool is_number) const;

  std::string_view file_;
  const Layout& layout_;
  const Selection& selection_;
  Targets targets_;
  std::vector<bool> is_read_;      ///< For each cell, up to the last column.
  std::vector<std::size_t> gaps_;  ///< The cells among them that must be empty.
  Records records_;
  Record record_;
  DecimalMarks marks_;
  ClassNames classes_;
  std::int64_t first_row_ = 0;
  bool are_targets_whole_ = true;
  bool has_names_ = false;  ///< In the target column. The first row decides.
};

}  // namespace spool::data
