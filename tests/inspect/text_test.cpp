// Malformed text, for the sanitizers. tests/python/test_text_form.py has each mistake's place.
#include <gmock/gmock.h>

#include <sstream>

#include "inspect/assemble.hpp"
#include "inspect/debugger.hpp"
#include "inspect/disassemble.hpp"
#include "support/limits.hpp"
#include "support/refusal.hpp"

namespace spool::testing {
namespace {

constexpr std::string_view kCountingText = R"(tape 1
metadata 'a\'\x00' "b"
constant one: i64[] = 1
global g: u8[3] = base64 {AAEC}
function predict(x: f32[n, 2]) -> (y: f32[n, 2])
    rows: list of f32[_, _] = list
    k = move 0
@next:
    x = call twice x
    rows = insert rows, x, end
    k = add k, 1
    more = less k, 3
    branch @next more
    return x
private function twice(a: f32[n, 2]) -> (b: f32[n, 2])
    n = size a, 0
    b = launch map a<0; n, 2; 2, 1>, n, 2 body={s = mul(x0, 2e0)@1; s} rank=2 from 'double'
    return b
)";

std::string nested_text(std::size_t times, const std::string& open, const std::string& inside,
                        const std::string& close) {
  std::string text;
  for (std::size_t i = 0; i < times; ++i) text += open;
  text += inside;
  for (std::size_t i = 0; i < times; ++i) text += close;
  return text;
}

TEST(TextForm, RefusesMalformedText) {
  const std::string code = "function f(x: f32[n])\n";
  const std::pair<std::string, const char*> rows[] = {
      {"metadata a '\\", "the quote is not closed"},
      {"metadata a '\\x4'", "an escape is one of"},
      {std::string("constant \0", 10), "not '\\x00'"},
      {"constant c: u8[3] = base64 {AAAA", "the brace is not closed"},
      {"constant c: u8[1] = base64 {AAAAAAA}", "takes 1 bytes, not 5"},
      {"constant c: f64[4294967296, 4294967296] = splat 0", "too many elements"},
      {"constant c: u8[-1] = []", "not negative"},
      {"constant c: i64[] = 1e400", "a value of i64"},
      {"constant c: u8[1] = " + std::string(100'000, '['), "a value of u8"},
      {"import f(x: u8[" + nested_text(100'000, "1, ", "", "") + "])", "max_rank is 12"},
      {"kernel @k = map body={" + nested_text(100'000, "1(", "", ""), "at most 256 steps"},
      {"kernel @k = map body={index(9223372036854775808)}", "at most 64 bits"},
      {"kernel @k = map body={s = s; s}", "there is no step 's'"},
      {"kernel @k = map rank={x0:f32}", "expected a value, not '{'"},
      {code + "y = launch map x, 1 body={x18446744073709551615} rank=1", "no operand for"},
      {code + "y = launch matmul epilogue={x99}", "matmul"},
      {code + "y = launch copy x<0; " + nested_text(13, "1, ", ";", " 1,") + ">", "max_rank is 12"},
      {code + "y = join", "join takes 1 tensor, not 0"},
      {code + "a, b = move x", "move gives 1 result, not 2"},
      {code + "k = size x, 9223372036854775807\nreturn", "below the rank"},
  };
  for (const auto& [text, cause] : rows)
    EXPECT_REFUSED(assemble("tape 1\n" + text, "text"), cause) << text.substr(0, 80);
}

TEST(TextForm, ReadsNothingPastATextThatIsCut) {
  for (std::size_t size = 0; size < kCountingText.size(); ++size) {
    const std::vector<char> cut(kCountingText.begin(), kCountingText.begin() + size);
    const auto message = refusal([&] { assemble({cut.data(), cut.size()}, "text"); });
    EXPECT_THAT(message.value_or("text:"), ::testing::StartsWith("text:"));
  }
}

TEST(TextForm, NamesTheLineThatPassesALimit) {
  const ScopedLimit nodes("max_nodes", 2);
  const ScopedLimit rank("max_rank", 2);
  EXPECT_REFUSED(assemble(kCountingText, "text"), "9:5: the code has 3 nodes, and max_nodes is 2");
  EXPECT_REFUSED(assemble("tape 1\nconstant c: u8[1, 1, 1] = [0]", "text"),
                 "2:22: a tensor has 3 axes, and max_rank is 2");
}

TEST(TextForm, TheDeepestExpressionComesBack) {
  const std::string text =
      "tape 1\nkernel @k0 = map body={" + nested_text(255, "neg(", "index(0)", ")") + "}\n";
  EXPECT_EQ(disassemble(assemble(text, "text"), {.full = true}), text);
}

class TypedLines final : public debugger::Console {
 public:
  explicit TypedLines(const std::string& lines) : lines_(lines) {}

  std::optional<std::string> read(const debugger::Completer& complete) override {
    std::string line;
    if (!std::getline(lines_, line)) return std::nullopt;
    complete(line);
    return line;
  }
  bool take_interrupt() override { return false; }
  Paint paint() const override { return Paint(); }
  void print(std::string_view text) override { transcript += text; }
  void complain(std::string_view text) override { transcript += text; }

  std::string transcript;

 private:
  std::istringstream lines_;
};

TEST(Debugger, AnswersMalformedCommands) {
  const debugger::Target target{assemble(kCountingText, "text"),
                                "predict",
                                {{"x", Tensor::zeros(DType::kF32, {3, 2})}},
                                "reference"};
  const std::pair<std::string, const char*> rows[] = {
      {"print x[-9223372036854775808]", "is out of range"},
      {"print x[::-9223372036854775808, -9223372036854775808:9223372036854775807]", "f32[1, 2]"},
      {"print x[99999999999999999999]", "is too large"},
      {"print x[0, 0, 0]", "too many indices"},
      {"print 'x", "no closing quote"},
      {"print t999999999", "has no t999999999"},
      {"print rows[0]", "is out of range"},
      {"print result", "there is no result before"},
      {"run\nprint rows[-3][2:0]", "f32[0, 2]"},
      {"break twice:18446744073709551615", "has the offsets 0 to 2"},
      {"break double if " + std::string(100'000, '('), "more than 200 parts"},
      {"break double if " + nested_text(1000, "hits > 0 or ", "", ""), "more than 200 parts"},
      {"break twice\nrun\nup 9223372036854775807", "#1  predict:2"},
      {"step 9223372036854775807", "The call has ended"},
      {"frame -1", "there is no frame -1"},
      {std::string("info \0", 6), "not '\\x00'"},
  };
  for (const auto& [lines, answer] : rows) {
    TypedLines console(lines);
    debugger::debug(target, console);
    EXPECT_THAT(console.transcript, ::testing::HasSubstr(answer)) << lines.substr(0, 80);
  }
}

}  // namespace
}  // namespace spool::testing
