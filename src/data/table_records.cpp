#include "data/table_records.hpp"

#include <algorithm>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "data/text_file.hpp"

namespace spool::data {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::int64_t kBetweenChecks = 1024;  // Rows, or cells.

/// A column takes a cell in each row of a sample, and its name in several lists.
void check_width(const Record& record) {
  constexpr std::size_t kBytesPerColumn = 2048;
  poll_cancel();
  check_limit(
      Limit::kMemory, record.cells.size() * kBytesPerColumn,
      fmt::format("a table with the {} or more cells of row {}", record.cells.size(), record.row));
}

std::string_view skip_spaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  return text;
}

std::string unescape(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) result += text[i];
  return result;
}

}  // namespace

bool Records::next(Record& record) {
  while (!rest_.empty()) {
    record.row = row_;
    record.cells.clear();
    record.unescaped.clear();
    record.filled = 0;
    record.unclosed.reset();
    for (;; rest_.remove_prefix(1)) {
      const std::string_view cell = read_cell(record);
      // A copy of the view goes through the stack, and stalls.
      record.cells.emplace_back(cell.data(), cell.size());
      if (record.cells.size() % kBetweenChecks == 0) check_width(record);
      if (!cell.empty()) record.filled = record.cells.size();
      if (!rest_.starts_with(delimiter_)) break;
    }
    if (rest_.starts_with('\r')) rest_.remove_prefix(1);
    if (rest_.starts_with('\n')) rest_.remove_prefix(1);
    if (++row_ % kBetweenChecks == 0) poll_cancel();
    if (record.filled > 0) return true;
  }
  return false;
}

std::string_view Records::read_cell(Record& record) {
  rest_ = skip_spaces(rest_);
  if (rest_.starts_with('"')) {
    if (const std::optional<std::string_view> cell = read_quoted(record)) return trimmed(*cell);
  }
  const std::string_view cell(rest_.begin(),
                              std::ranges::find_if(rest_, [&](char c) { return ends_cell(c); }));
  rest_.remove_prefix(cell.size());
  return cell.empty() || (is_visible(cell.front()) && is_visible(cell.back())) ? cell
                                                                               : trimmed(cell);
}

std::optional<std::string_view> Records::read_quoted(Record& record) {
  bool has_escapes = false;
  std::size_t close = rest_.find('"', 1);
  for (; close != kNowhere && rest_.substr(close + 1).starts_with('"');
       close = rest_.find('"', close + 2)) {
    has_escapes = true;
  }
  if (close != kNowhere) {
    const std::string_view inside = rest_.substr(1, close - 1);
    std::string_view after = rest_.substr(close + 1);
    if (delimiter_ != ' ') after = skip_spaces(after);
    if (after.empty() || ends_cell(after.front())) {
      rest_ = after;
      row_ += count_line_ends(inside);
      return has_escapes ? record.unescaped.emplace_front(unescape(inside)) : inside;
    }
    // `"Fine" she said` is plain text. A quote that runs into another cell was left open.
    if (std::ranges::none_of(inside, [&](char c) { return ends_cell(c); })) return std::nullopt;
  }
  if (!record.unclosed) record.unclosed = record.cells.size();
  return std::nullopt;
}

}  // namespace spool::data
