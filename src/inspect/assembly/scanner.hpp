// The words of the text form. Each is a view of the text, so it also says where a mistake is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/error.hpp"

namespace spool::assembly {

/// A refusal of the part of the text that begins at `where`.
struct Mistake {
  const char* where;
  std::string cause;
  bool exceeds_limit = false;
};

struct Token {
  enum class Kind : std::uint8_t { kEnd, kNewline, kWord, kNumber, kQuoted, kMark };

  Kind kind = Kind::kEnd;
  std::string_view text{};

  bool is(Kind wanted) const { return kind == wanted; }
  bool is(std::string_view spelling) const { return text == spelling; }
  bool ends_line() const { return is(Kind::kEnd) || is(Kind::kNewline); }

  /// A word as it is; or what is between the quotes, with its escapes undone.
  std::string name() const;

  /// Throws a `Mistake`.
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw Mistake{text.begin(), fmt::vformat(format, fmt::make_format_args(args...))};
  }
  /// "expected a type, not '='".
  [[noreturn]] void refuse_for(std::string_view wanted) const;

  /// Runs `body`, and makes any `Error` a mistake at this token.
  template <class Body>
  decltype(auto) blame(const Body& body) const {
    try {
      return body();
    } catch (const LimitExceeded& error) {
      throw Mistake{text.begin(), error.what(), true};
    } catch (const Error& error) {
      refuse("{}", error.what());
    }
  }
};

using Kind = Token::Kind;

/// Any bytes in quotes, safe to print, as `Token::name` reads them back.
std::string print_quoted(std::string_view name);
/// Without the quotes, if it is a plain word.
std::string print_name(std::string_view name);

/// Passes over blanks and comments; and over the end of a line inside brackets, or after a comma or
/// a backslash. A copy looks ahead. The text must outlive the scanner and its tokens.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) { take(); }

  const Token& peek() const { return next_; }
  /// The token after that.
  Token second() const;

  Token take();
  /// Takes the next token if it is this one.
  bool accept(std::string_view spelling);
  Token expect(std::string_view spelling);
  Token expect(Kind kind, std::string_view wanted);
  /// A word, or anything in quotes.
  Token expect_name(std::string_view wanted);
  /// Takes "{", all up to the next "}" and that too, and gives what lay between them.
  std::string_view take_block();

  /// Calls `read_item` for each item of a list with commas, and takes the mark that closes it.
  template <class Read>
  void read_list(std::string_view close, const Read& read_item) {
    while (!accept(close)) {
      read_item();
      if (!accept(",") && !next_.is(close)) next_.refuse_for(fmt::format("',' or '{}'", close));
    }
  }

 private:
  void skip_blanks();
  Token scan() const;

  std::string_view rest_;
  Token next_;
  std::size_t open_brackets_ = 0;
};

}  // namespace spool::assembly
