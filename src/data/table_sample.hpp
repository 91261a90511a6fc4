// The first rows of a table, by which its layout is judged.
#pragma once

#include <array>
#include <deque>

#include "data/table_numbers.hpp"

namespace spool::data {

enum class Kind : std::uint8_t { kEmpty, kMissing, kNumber, kText };

inline Kind kind_of(std::string_view cell) {
  if (cell.empty()) return Kind::kEmpty;
  if (parse_number(cell)) return Kind::kNumber;
  return is_missing(cell) ? Kind::kMissing : Kind::kText;
}

struct Row {
  Records start;
  Record cells{};
  std::vector<Kind> kinds{};            ///< Of the cells up to the last that is filled.
  std::array<std::size_t, 4> counts{};  ///< Of each kind.

  Kind kind(std::size_t cell) const { return cell < kinds.size() ? kinds[cell] : Kind::kEmpty; }
  std::size_t count(Kind kind) const { return counts[static_cast<std::size_t>(kind)]; }
  std::size_t values() const { return kinds.size() - count(Kind::kEmpty); }
  bool is_comment() const { return kind(0) == Kind::kText && cells[0].starts_with('#'); }
};

using Sample = std::deque<Row>;

inline Sample take_sample(Records records) {
  constexpr std::size_t kFewestRows = 100, kMostRows = 1000, kMostBytes = 1 << 18;
  const std::size_t bytes = records.bytes_left();
  Sample sample;
  while (sample.size() < (bytes - records.bytes_left() < kMostBytes ? kMostRows : kFewestRows)) {
    Row& row = sample.emplace_back(Row{records});
    if (!records.next(row.cells)) {
      sample.pop_back();
      break;
    }
    for (std::size_t i = 0; i < row.cells.filled; ++i) {
      ++row.counts[static_cast<std::size_t>(row.kinds.emplace_back(kind_of(row.cells[i])))];
    }
  }
  return sample;
}

}  // namespace spool::data
