#include "data/table_numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "data/text_file.hpp"

namespace spool::data {
namespace {

using namespace std::string_view_literals;

constexpr std::array kGroupSeparators{","sv,      "."sv,      " "sv, "\u00A0"sv,
                                      "\u202F"sv, "\u2009"sv, "'"sv, "\u2019"sv};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_mark(char c) { return c == '.' || c == ','; }
char other_mark(char mark) { return mark == '.' ? ',' : '.'; }
std::string_view mark_name(char mark) { return mark == '.' ? "point" : "comma"; }

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view skip_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

bool could_lead_groups(std::string_view digits) {
  return !digits.empty() && digits.size() <= 3 && digits[0] != '0';
}

/// An unsigned number in C's spelling.
std::optional<Number> parse_plain(std::string_view text, bool is_negative) {
  const char* const end = text.end();
  Number number;
  const auto [stop, error] = std::from_chars(text.begin(), end, number.value);
  if (stop != end) return std::nullopt;
  if (error != std::errc()) {  // Too large or too small: a wider type tells which.
    long double wide = 0;
    if (std::from_chars(text.begin(), end, wide).ec != std::errc()) return std::nullopt;
    number.value = wide < 1 ? 0 : HUGE_VAL;
  }
  if (number.value < 0x1p53) {
    const auto whole = static_cast<std::int64_t>(number.value);
    if (static_cast<double>(whole) == number.value) number.whole = is_negative ? -whole : whole;
  } else if (std::uint64_t whole = 0; number.value <= 0x1p63) {
    const std::string_view tail(std::from_chars(text.begin(), end, whole).ptr, end);
    if (tail.find_first_not_of(".0") == std::string_view::npos &&
        (is_negative ? whole - 1 : whole) >> 63 == 0) {
      number.whole = static_cast<std::int64_t>(is_negative ? 0 - whole : whole);
    }
  }
  if (is_negative) number.value = -number.value;
  return number;
}

/// Skips the groups of three digits that `text` starts with, and returns what separates them.
std::string_view skip_groups(std::string_view& text) {
  for (const std::string_view separator : kGroupSeparators) {
    const std::size_t before = text.size();
    for (std::string_view rest = text; skip(rest, separator) && skip_digits(rest).size() == 3;) {
      text = rest;
    }
    if (text.size() < before) return separator;
  }
  return {};
}

/// An unsigned number of any length, with groups or an exponent. None of those is ambiguous.
std::optional<Number> parse_long(std::string_view text, bool is_negative) {
  std::string_view rest = text;
  const std::string_view lead = skip_digits(rest), tail = rest;
  const auto mark_ahead = [&] { return !rest.empty() && is_mark(rest[0]) ? rest[0] : '\0'; };
  if (lead.empty() && mark_ahead() == 0) return std::nullopt;

  const std::string_view separator = could_lead_groups(lead) ? skip_groups(rest) : "";
  char mark = mark_ahead();
  if (!separator.empty() && is_mark(separator[0])) {
    const bool is_fraction = mark == 0 && tail.size() - rest.size() == 4;  // As in 1,234E2.
    if (is_fraction) rest = tail;
    mark = is_fraction ? separator[0] : other_mark(separator[0]);
  }

  std::string respelled;
  if (rest.size() < tail.size() || mark == ',') {
    std::copy_if(text.begin(), rest.begin(), std::back_inserter(respelled), is_digit);
    if (!rest.empty() && !skip(rest, {&mark, 1})) return std::nullopt;
    text = respelled.append(".").append(rest);
  }
  std::optional<Number> number = parse_plain(text, is_negative);
  if (number) number->mark = mark;
  return number;
}

}  // namespace

std::optional<Number> parse_number(std::string_view cell) {
  bool is_negative = skip(cell, "-");
  if (!is_negative && !cell.empty() && !is_digit(cell[0])) {
    if (is_word(cell, "true")) return Number{1, 1};
    if (is_word(cell, "false")) return Number{0, 0};
    is_negative = !skip(cell, "+") && (skip(cell, "\u2212") || skip(cell, "\u2013"));
  }

  // Most cells are a few digits with at most one mark. The digits and their power of ten are then
  // exact as doubles, so one division rounds correctly.
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  if (cell.empty() || cell.size() > kPowers.size() || !is_digit(cell[0]))
    return parse_long(cell, is_negative);
  std::int64_t digits = 0;
  std::size_t at = 0;
  const auto read_digits = [&] {
    const std::size_t start = at;
    for (; at < cell.size() && is_digit(cell[at]); ++at) digits = 10 * digits + (cell[at] - '0');
    return cell.substr(start, at - start);
  };
  const std::string_view lead = read_digits();
  const std::int64_t whole = digits;
  const char mark = at < cell.size() && is_mark(cell[at]) ? cell[at++] : '\0';
  const std::size_t places = read_digits().size();
  if (at < cell.size()) return parse_long(cell, is_negative);

  const double value = static_cast<double>(digits) / kPowers[places];
  const std::int64_t sign = is_negative ? -1 : 1;
  return Number{value * static_cast<double>(sign),
                value == static_cast<double>(whole) ? std::optional(sign * whole) : std::nullopt,
                mark, places == 3 && could_lead_groups(lead)};
}

bool is_missing(std::string_view cell) {
  constexpr std::array kWords{""sv,     "?"sv,        "na"sv,       "n/a"sv, "#n/a"sv,
                              "<na>"sv, "nan"sv,      "-nan"sv,     "inf"sv, "-inf"sv,
                              "null"sv, "infinity"sv, "-infinity"sv};
  return (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'))) ||
         std::ranges::any_of(kWords, [&](std::string_view word) { return is_word(cell, word); });
}

void DecimalMarks::decide(Number& number, std::size_t column, std::int64_t row) {
  if (number.is_ambiguous) {
    look_ahead(column);
    const char mark = first_[column].mark != 0 ? first_[column].mark : consensus().mark;
    if (mark == number.mark || (mark == 0 && number.mark == '.' && consensus().is_point_plain))
      return;
    const std::int64_t thousands = std::llround(number.value * 1000);
    if (mark != 0) {
      number = {static_cast<double>(thousands), thousands};
      return;
    }
    fail(
        "could be {} or {}, and no other number settles it; save the table with commas between "
        "cells, decimal points and no thousands separators",
        number.value, thousands);
  }
  Sighting& first = first_[column];
  if (first.mark != 0) {
    fail("is written for a decimal {}, and row {} for a decimal {}", mark_name(number.mark),
         first.row, mark_name(first.mark));
  }
  first = {number.mark, row};
}

void DecimalMarks::look_ahead(std::size_t column) {
  for (Record record; first_[column].mark == 0 && ahead_.next(record);) {
    for (std::size_t cell = 0; cell < std::min(record.filled, first_.size()); ++cell) {
      if (first_[cell].mark != 0) continue;
      const std::optional<Number> number = parse_number(record[cell]);
      if (number && !number->is_ambiguous) first_[cell] = {number->mark, record.row};
    }
  }
}

const DecimalMarks::Consensus& DecimalMarks::consensus() {
  if (consensus_) return *consensus_;
  bool point = false, comma = false, any_comma = false;
  for (std::size_t cell = 0; cell < first_.size(); ++cell) {
    point |= is_read_[cell] && first_[cell].mark == '.';
    comma |= is_read_[cell] && first_[cell].mark == ',';
    any_comma |= first_[cell].mark == ',';
  }
  const char mark = point == comma ? '\0' : point ? '.' : ',';
  return consensus_.emplace(Consensus{mark, !any_comma && ahead_.delimiter() != ';'});
}

}  // namespace spool::data
