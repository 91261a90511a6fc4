#include "inspect/assembly/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"

namespace spool::assembly {
namespace {

bool is_ascii(char letter) { return static_cast<unsigned char>(letter) < 0x80; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool begins_word(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         !is_ascii(letter);
}

bool continues_word(char letter) {
  return begins_word(letter) || is_digit(letter) || letter == '.';
}

/// Of a word, or of a number with its signs. What is wrong with a number is for its reader to say.
std::size_t word_length(std::string_view text, bool is_number) {
  std::size_t end = 1;
  const auto is_exponent_sign = [&] {
    return (text[end] == '-' || text[end] == '+') && (text[end - 1] == 'e' || text[end - 1] == 'E');
  };
  while (end < text.size() && (continues_word(text[end]) || (is_number && is_exponent_sign())))
    ++end;
  return end;
}

std::size_t quoted_length(std::string_view text) {
  for (std::size_t end = 1; end < text.size() && text[end] != '\n'; ++end) {
    if (text[end] == text[0]) return end + 1;
    if (text[end] == '\\') ++end;
  }
  throw Mistake{text.begin(), "the quote is not closed on its line"};
}

/// Takes an escape from the front of `text`.
char take_escape(std::string_view& text) {
  constexpr std::string_view kLetters = "\\'\"nt";
  constexpr std::string_view kMeanings = "\\'\"\n\t";
  if (const std::size_t which = kLetters.find(text[1]); which != std::string_view::npos) {
    text.remove_prefix(2);
    return kMeanings[which];
  }
  unsigned char code = 0;
  if (text[1] != 'x' || text.size() < 4 ||
      std::from_chars(text.data() + 2, text.data() + 4, code, 16).ptr != text.data() + 4) {
    throw Mistake{text.begin(), R"(an escape is one of \\ \' \" \n \t and \xNN)"};
  }
  text.remove_prefix(4);
  return static_cast<char>(code);
}

}  // namespace

std::string Token::name() const {
  if (!is(Kind::kQuoted)) return std::string(text);
  std::string name;
  for (std::string_view rest = text.substr(1, text.size() - 2); !rest.empty();) {
    const std::size_t plain = std::min(rest.find('\\'), rest.size());
    name += rest.substr(0, plain);
    rest.remove_prefix(plain);
    if (!rest.empty()) name += take_escape(rest);
  }
  return name;
}

void Token::refuse_for(std::string_view wanted) const {
  constexpr std::size_t kShown = 40;
  if (ends_line()) refuse("expected {}, but the {} ends", wanted, is(Kind::kEnd) ? "text" : "line");
  const std::string shown = printable(text.substr(0, kShown)) + (text.size() > kShown ? "..." : "");
  refuse("expected {}, not {}", wanted, is(Kind::kQuoted) ? "the text " + shown : quote(shown));
}

std::string print_quoted(std::string_view name) {
  const char mark = name.find('\'') != std::string_view::npos ? '"' : '\'';
  std::string escaped;
  for (const char letter : name) {
    if (letter == '\\' || letter == mark || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return mark + printable(escaped) + mark;
}

std::string print_name(std::string_view name) {
  const bool is_word = !name.empty() && begins_word(name[0]) &&
                       word_length(name, false) == name.size() &&
                       std::ranges::all_of(name, is_ascii);
  return is_word ? std::string(name) : print_quoted(name);
}

void Scanner::skip_blanks() {
  const bool line_goes_on = open_brackets_ > 0 || next_.is(",");
  while (!rest_.empty()) {
    const char letter = rest_[0];
    if (letter == '#') {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else if (rest_.starts_with("\\\n") || rest_.starts_with("\\\r\n")) {
      rest_.remove_prefix(rest_.find('\n') + 1);
    } else if (letter == ' ' || letter == '\t' || letter == '\r' ||
               (letter == '\n' && line_goes_on)) {
      rest_.remove_prefix(1);
    } else {
      return;
    }
  }
}

Token Scanner::scan() const {
  const auto token = [&](Kind kind, std::size_t length) {
    return Token{kind, rest_.substr(0, length)};
  };
  if (rest_.empty()) return token(Kind::kEnd, 0);
  const char first = rest_[0];
  if (first == '\n') return token(Kind::kNewline, 1);
  if (first == '\'' || first == '"') return token(Kind::kQuoted, quoted_length(rest_));
  if (begins_word(first)) return token(Kind::kWord, word_length(rest_, false));
  if (rest_.starts_with("->")) return token(Kind::kMark, 2);
  if (rest_.starts_with("...")) return token(Kind::kMark, 3);
  if (is_digit(first) || first == '-' || first == '.')
    return token(Kind::kNumber, word_length(rest_, true));
  return token(Kind::kMark, 1);
}

Token Scanner::take() {
  const Token taken = next_;
  if (taken.is("(") || taken.is("[") || taken.is("{")) ++open_brackets_;
  if ((taken.is(")") || taken.is("]") || taken.is("}")) && open_brackets_ > 0) --open_brackets_;
  skip_blanks();
  next_ = scan();
  rest_.remove_prefix(next_.text.size());
  return taken;
}

Token Scanner::second() const {
  Scanner ahead = *this;
  ahead.take();
  return ahead.peek();
}

bool Scanner::accept(std::string_view spelling) {
  if (!next_.is(spelling)) return false;
  take();
  return true;
}

Token Scanner::expect(std::string_view spelling) {
  if (!next_.is(spelling)) next_.refuse_for(quote(spelling));
  return take();
}

Token Scanner::expect(Kind kind, std::string_view wanted) {
  if (!next_.is(kind)) next_.refuse_for(wanted);
  return take();
}

Token Scanner::expect_name(std::string_view wanted) {
  return next_.is(Kind::kQuoted) ? take() : expect(Kind::kWord, wanted);
}

std::string_view Scanner::take_block() {
  if (!next_.is("{")) next_.refuse_for("'{'");
  const std::string_view inside = rest_.substr(0, rest_.find('}'));
  if (inside.size() == rest_.size()) next_.refuse("the brace is not closed");
  rest_.remove_prefix(inside.size());
  take();
  take();
  return inside;
}

}  // namespace spool::assembly
