#include "data/table_rows.hpp"

#include <cmath>

namespace spool::data {
namespace {

constexpr std::string_view kListClasses =
    "if they are all names, list them with classes= or --class";

std::string excerpt(std::string_view cell) {
  constexpr std::size_t kMost = 60;
  return cell.size() <= kMost ? quote(cell) : quote(cell.substr(0, kMost)) + "...";
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

bool overflows(double value, DType dtype) {
  if (dtype == DType::kF32) return std::abs(value) >= 0x1.ffffffp127;  // From there it rounds up.
  return value > highest(dtype) || value < lowest(dtype);
}

[[noreturn]] void refuse_text(std::string_view cell, std::string_view advice = "") {
  if (is_missing(cell)) fail("is not a finite number; fill it in or delete the row");
  fail("is not a number{}", advice);
}

std::vector<bool> cells_read(const Layout& layout, const Selection& selection) {
  std::vector<bool> is_read(layout.columns.back().cell + 1);
  for (const Column& target : selection.targets) is_read[target.cell] = true;
  for (const TableInput& input : selection.inputs) {
    for (const Feature& feature : input.features) is_read[feature.column.cell] = true;
  }
  return is_read;
}

}  // namespace

std::size_t words_of(const TableInput& input) {
  return (input.features.size() * byte_size(input.port.dtype) + sizeof(Word) - 1) / sizeof(Word);
}

std::size_t words_of(const Selection& selection) {
  std::size_t words = 1 + selection.targets.size();
  for (const TableInput& input : selection.inputs) words += words_of(input);
  return words;
}

std::string place_of(std::string_view file, std::int64_t row, const Column& column) {
  return fmt::format("{}, row {}, column {}", file, row, quote(column.name));
}

RowParser::RowParser(std::string_view file, const Layout& layout, const Selection& selection,
                     Targets targets, const Preparation& preparation)
    : file_(file),
      layout_(layout),
      selection_(selection),
      targets_(targets),
      is_read_(cells_read(layout, selection)),
      records_(layout.examples),
      marks_(layout.examples, is_read_),
      classes_(preparation.classes) {
  std::size_t cell = layout.has_header ? layout.columns[0].cell : 0;  // Past an index.
  for (const Column& column : layout.columns) {
    for (; cell < column.cell; ++cell) gaps_.push_back(cell);
    if (column.is_empty && !is_read_[cell] && preparation.columns.empty()) gaps_.push_back(cell);
    ++cell;
  }
}

bool RowParser::next(Word* words) {
  if (!with_context(file_, [&] { return records_.next(record_); })) return false;
  check_shape();
  check_for_totals();
  words[0] = record_.row;
  std::size_t cell = 0;
  try {
    Word* elements = words + 1 + selection_.targets.size();
    for (const TableInput& input : selection_.inputs) {
      for (std::int64_t i = 0; const Feature& feature : input.features) {
        cell = feature.column.cell;
        store(input.port.dtype, elements, i++, element(feature, input.port.dtype));
      }
      elements += words_of(input);
    }
    for (const Column& column : selection_.targets) {
      cell = column.cell;
      *++words = target(column);
    }
  } catch (const Error& error) {
    refuse(cell, record_[cell].empty() ? "the cell is empty"
                                       : excerpt(record_[cell]) + " " + error.what());
  }
  return true;
}

void RowParser::refuse(std::size_t cell, std::string_view cause) const {
  const auto column = std::ranges::find(layout_.columns, cell, &Column::cell);
  if (column != layout_.columns.end()) fail("{}: {}", place_of(file_, record_.row, *column), cause);
  fail("{}, row {}, column {}: {}", file_, record_.row, cell + 1, cause);
}

void RowParser::check_shape() const {
  if (record_.unclosed) refuse(*record_.unclosed, "a quote is not closed");
  const std::size_t width = is_read_.size(), cells = record_.cells.size();
  // Extra empty cells are harmless, unless a stray delimiter may have pushed one out.
  if (cells < width || record_.filled > width || (cells > layout_.cells && !is_read_.back())) {
    const std::size_t count = record_.filled > width ? record_.filled : cells;
    refuse(std::min(cells, width),
           fmt::format("the row has {}, and the {} {} cells",
                       count == 1 ? "only " + excerpt(record_[0]) : fmt::format("{} cells", count),
                       layout_.has_header ? "header has" : "others have", width));
  }
  for (const std::size_t gap : gaps_) {
    if (record_[gap].empty()) continue;
    refuse(gap, excerpt(record_[gap]) + " is in a column that has no name, or is empty further up");
  }
}

/// The sums below a table would pass for an example.
void RowParser::check_for_totals() const {
  std::size_t cell = 0;
  while (record_[cell].empty()) ++cell;
  const std::string_view first = record_[cell];
  const auto is_first = [&](std::string_view word) { return is_word(first, word); };
  if (std::ranges::none_of(std::array{"total", "totals", "total:", "grand total", "sum"}, is_first))
    return;
  if (Record below; !classes_.contains(first) && !Records(records_).next(below)) {
    refuse(cell, excerpt(first) + " marks a row of sums, which is no example; delete it");
  }
}

std::optional<Number> RowParser::number(const Column& column) {
  std::optional<Number> number = parse_number(record_[column.cell]);
  if (number) marks_.settle(*number, column.cell, record_.row);
  return number;
}

Scalar RowParser::element(const Feature& feature, DType dtype) {
  const std::optional<Number> read = number(feature.column);
  if (!read) {
    refuse_text(record_[feature.column.cell],
                "; write the column as numbers, such as 0 and 1 for two kinds, or leave it out by "
                "naming the others with columns= or --column");
  }
  const bool is_scaled = feature.mean != 0 || feature.std != 1;
  if (is_scaled && !is_float(dtype))
    fail("cannot be scaled by a mean and a std, since the input is {}", dtype);
  const double value = is_scaled ? (read->value - feature.mean) / feature.std : read->value;
  if (overflows(value, dtype))
    fail("is beyond the range of {}{}", dtype, is_scaled ? " once scaled" : "");
  if (is_float(dtype)) return Scalar::of(dtype, value);
  if (!read->whole) fail("is not a whole number that fits {}", dtype);
  return Scalar::from_bits(*read->whole);
}

Word RowParser::target(const Column& column) {
  const std::string_view cell = record_[column.cell];
  const bool is_number = parse_number(cell).has_value();
  const bool may_be_name = selection_.targets.size() == 1;
  if (first_row_ == 0) {
    first_row_ = record_.row;
    has_names_ = may_be_name && (!is_number || classes_.has_numbers());
  }
  if (has_names_ && !cell.empty()) {
    if (!classes_.is_closed()) check_name(cell, is_number);
    return classes_.number(cell, record_.row);
  }
  const std::optional<Number> read = number(column);
  if (!read && may_be_name && !is_missing(cell)) {
    fail("is not a number, unlike the target in row {}; {}", first_row_, kListClasses);
  }
  if (!read) refuse_text(cell);
  if (targets_ == Targets::kNumbers) {
    if (overflows(read->value, DType::kF32)) fail("is beyond the range of f32");
    are_targets_whole_ &= read->whole && std::abs(read->value) <= 0x1p53;
    return std::bit_cast<Word>(read->value);
  }
  if (!read->whole)
    fail("is not a whole number that can be a label; for a quantity, choose a loss such as mse{}",
         may_be_name ? "" : ", and for probabilities CrossEntropy(probabilities=True)");
  return *read->whole;
}

/// Keeps a faulty column of numbers, or one with units, from passing for one of classes.
void RowParser::check_name(std::string_view cell, bool is_number) const {
  const std::vector<std::string>& names = classes_.names();
  if (is_number) {
    fail("is a number, and {} in row {} is not; {}", excerpt(names[0]), first_row_, kListClasses);
  }
  if (targets_ == Targets::kLabels || cell.find_first_of("0123456789") == std::string_view::npos)
    return;
  const bool is_third = names.size() >= 2 && !classes_.contains(cell);
  if (!is_letter(cell[0]) || is_third) fail("is not a number; {}", kListClasses);
}

}  // namespace spool::data
