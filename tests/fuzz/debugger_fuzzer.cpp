// Any bytes as the lines that are typed at the debugger, with Tab at the end of each.
#include <algorithm>

#include "core/error.hpp"
#include "fuzz/fuzzing.hpp"
#include "inspect/assemble.hpp"
#include "inspect/debugger.hpp"

namespace spool::testing {
namespace {

/// A loop, a call, an import, a list, a global, a NaN and odd names. "fails" does, at its check.
constexpr std::string_view kDebugged = R"(tape 1
constant w 'w (transposed)': f32[2, 3] = [1, -2, 0, inf, 1e-30, 3e38]
constant codes '5': i4[200] = splat -3
global total: f32[] = 0
import report(x: f32[n, 3]) -> (answer: i64[n])

function predict(x: f32[n, 3]) -> (y: f32[m, 3], 'y[0]': i64[n])
    rows: list of f32[_, _] = list
    k = move 0
@next:
    x = call scaled x
    rows = insert rows, x, end
    total = launch map total, k body={add(x0, f32(argument(0)))} rank=0 from 'sum'
    k = add k, 1
    more = less k, 3
    branch @next more
    answer = call_import report x
    y = join rows, 0, 0
    return y, answer

function fails(x: f32[n, 3]) -> (y: f32[n, 3])
    y = call scaled x
    n = size y, 0
    check 'too few rows' n, 9
    return y

private function scaled(a: f32[n, 3]) -> (b: f32[n, 3])
    n = size a, 0
    b 'two words\n' = launch map a, w<0; n, 3; 3, 1>, n, 3 body={sqrt(mul(x0, x1)@2)} rank=2 \
        from '/layer.0/Sqrt', '/layer.0/Mul'
    return b
)";

class Typist final : public debugger::Console {
 public:
  explicit Typist(std::string_view text) : rest_(text) {}

  std::optional<std::string> read(const debugger::Completer& complete) override {
    constexpr int kMostLines = 100;  // Each may run the call again, past every breakpoint.
    if (rest_.empty() || ++lines_ > kMostLines) return std::nullopt;
    const std::string line(rest_.substr(0, rest_.find('\n')));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    require(complete(line).start <= line.size(), "a completion begins outside its line");
    return line;
  }

  bool take_interrupt() override { return false; }
  Paint paint() const override { return Paint(); }
  void print(std::string_view text) override {
    require(text.find('\x1b') == std::string_view::npos, "an escape reaches the terminal");
  }
  void complain(std::string_view text) override { print(text); }

 private:
  std::string_view rest_;
  int lines_ = 0;
};

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  static constexpr float kInput[] = {1, 2, -3, 0, 0.5, 1e20F};
  try {
    static const Tape tape = assemble(kDebugged, "the tape");
    const auto write_nothing = [](const std::string&) { fail("no file may be written"); };
    for (const char* function : {"predict", "fails"}) {
      Typist typist(text_of(bytes));
      debugger::debug(
          {tape, function, {{"x", view(kInput, {2, 3})}}, "reference", 1, {}, write_nothing},
          typist);
    }
  } catch (const Error& error) {
    require(false, error.what());  // A command's refusal does not end the debugger.
  }
}

}  // namespace spool::testing
