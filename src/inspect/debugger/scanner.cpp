#include "inspect/debugger/scanner.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::debugger {
namespace {

constexpr std::string_view kSpaces = " \t\r";

std::string_view without_last_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

bool is_in_word(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

/// The quotation mark that the text begins with, if any.
std::string_view opening_mark(std::string_view text) {
  return text.substr(0, text.starts_with('\'') || text.starts_with('"') ? 1 : 0);
}

}  // namespace

Scanner::Scanner(std::string_view text) : rest_(without_last_spaces(text)) { skip(0); }

void Scanner::skip(std::size_t count) {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces, count), rest_.size()));
}

std::string_view Scanner::since(std::string_view mark) const {
  return without_last_spaces(mark.substr(0, mark.size() - rest_.size()));
}

bool Scanner::take(std::string_view symbol) {
  if (!rest_.starts_with(symbol)) return false;
  skip(symbol.size());
  return true;
}

std::string_view Scanner::word() {
  const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_in_word));
  skip(found.size());
  return found;
}

bool Scanner::take_word(std::string_view wanted) {
  return Scanner(*this).word() == wanted && take(wanted);
}

std::optional<std::int64_t> Scanner::integer() {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  const auto length = static_cast<std::size_t>(end - rest_.data());
  if (error == std::errc::result_out_of_range) fail("{} is too large", rest_.substr(0, length));
  if (error != std::errc()) return std::nullopt;
  skip(length);
  return value;
}

std::optional<double> Scanner::number() {
  double value = 0;
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  const auto length = static_cast<std::size_t>(end - rest_.data());
  const bool stands_alone = done() || rest_.substr(length).find_first_of(" \t)<>=!&|") == 0;
  if (error != std::errc() || std::isnan(value) || (length < rest_.size() && !stands_alone))
    return std::nullopt;
  skip(length);
  return value;
}

std::optional<std::string> Scanner::known_name(std::span<const std::string> names, Ends ends) {
  const std::string mark(opening_mark(rest_));
  std::optional<std::string> best;
  std::size_t longest = 0;
  for (const std::string& name : names) {
    const std::string bare = printable(name);
    for (const std::string& spelt : {bare, mark + bare + mark}) {
      if (spelt.size() <= longest || !rest_.starts_with(spelt) || !ends(rest_.substr(spelt.size())))
        continue;
      best = name;
      longest = spelt.size();
    }
  }
  skip(longest);
  return best;
}

std::string Scanner::name(std::span<const std::string> names, Ends ends, std::string_view wanted) {
  if (std::optional<std::string> known = known_name(names, ends)) return std::move(*known);
  const std::string_view mark = opening_mark(rest_);
  std::size_t length = 0;
  if (mark.empty()) {
    while (length < rest_.size() && !ends(rest_.substr(length))) ++length;
  } else {
    length = rest_.substr(1).find(mark);
    if (length == std::string_view::npos) fail("{} has no closing quote", printable(rest_));
  }
  if (length == 0) refuse(wanted);
  std::string text(rest_.substr(mark.size(), length));
  skip(length + 2 * mark.size());
  return text;
}

std::string Scanner::last_name(std::span<const std::string> names, std::string_view wanted) {
  const Ends at_end = [](std::string_view after) { return after.empty(); };
  std::string text = name(names, at_end, wanted);
  expect_end();
  return text;
}

void Scanner::expect(std::string_view symbol) {
  if (!take(symbol)) refuse(quote(symbol));
}

void Scanner::expect_end() const {
  if (!done()) refuse("the end of the line");
}

void Scanner::refuse(std::string_view wanted) const {
  if (done()) fail("expected {} at the end of the line", wanted);
  fail("expected {}, not {}", wanted, quote(rest_));
}

}  // namespace spool::debugger
