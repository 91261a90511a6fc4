#include "inspect/assemble.hpp"

#include <algorithm>

#include "compiler/pipeline.hpp"
#include "inspect/assembly/code.hpp"
#include "inspect/assembly/registers.hpp"
#include "tape/file.hpp"
#include "tape/verify.hpp"

namespace spool {
namespace assembly {
namespace {

bool begins_character(char byte) { return (byte & 0xc0) != 0x80; }

std::size_t characters(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, begins_character));
}

std::string excerpt(std::string_view text) {
  std::string shown(text);
  std::ranges::replace(shown, '\t', ' ');
  return printable(shown);
}

/// The place and the cause; then the line, or the part of a long one, with a caret beneath.
std::string report(const Mistake& mistake, std::string_view text, std::string_view origin) {
  constexpr std::size_t kShown = 60;
  const std::string_view above(text.begin(), mistake.where);
  const std::string_view before = above.substr(above.rfind('\n') + 1);
  std::string_view after = text.substr(above.size());
  after = after.substr(0, after.find_first_of("\r\n"));

  const std::string left = before.size() > kShown
                               ? "..." + excerpt(before.substr(before.size() - kShown))
                               : excerpt(before);
  return fmt::format("{}:{}:{}: {}\n  {}{}{}\n  {}^", printable(origin),
                     std::ranges::count(above, '\n') + 1, characters(before) + 1, mistake.cause,
                     left, excerpt(after.substr(0, kShown)), after.size() > kShown ? "..." : "",
                     std::string(characters(left), ' '));
}

using Words = std::vector<std::string>;

/// Throws a `Mistake` if the verifier finds a fault in a function. `words` has each one's.
void locate_fault(const WrittenTape& written, const std::vector<Words>& words) {
  tape::Site site;
  try {
    tape::verify(written.program, site);
  } catch (const Error& error) {
    if (site.function == nullptr) return;
    const auto index = static_cast<std::size_t>(site.function - written.program.functions.data());
    const WrittenFunction& body = written.bodies[index];
    if (site.instruction == nullptr) body.name.refuse("{}", error.what());
    const Statement& statement = body.statements[site.instruction - site.function->code.data()];
    if (!site.unwritten) statement.word.refuse("{}", error.what());

    const std::string& word = words[index][*site.unwritten];
    const auto reader = std::ranges::find_if(
        statement.operands, [&](const Operand& operand) { return operand.token.is(word); });
    refuse_early_read(reader != statement.operands.end() ? reader->token : statement.word, word);
  }
}

Tape build_tape(std::string_view text, std::string_view origin) {
  WrittenTape written = read_tape(text);
  std::vector<Words> words;
  for (std::size_t function = 0; function < written.bodies.size(); ++function)
    words.push_back(build_code(written, function));
  try {
    return adopt_tape(tape::serialize(written.program), "the tape of " + quote(origin));
  } catch (const LimitExceeded&) {
    throw;
  } catch (const Error&) {
    locate_fault(written, words);
    throw;
  }
}

}  // namespace
}  // namespace assembly

Tape assemble(std::string_view text, std::string_view origin) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  try {
    return assembly::build_tape(text, origin);
  } catch (const assembly::Mistake& mistake) {
    const std::string message = assembly::report(mistake, text, origin);
    if (mistake.exceeds_limit) throw LimitExceeded(message);
    throw Error(message);
  }
}

}  // namespace spool
