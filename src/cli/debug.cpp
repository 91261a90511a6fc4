#include <iostream>

#include "cli/inputs.hpp"
#include "cli/interrupt.hpp"
#include "cli/line_editor.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/debugger.hpp"

namespace spool::cli {
namespace {

constexpr std::string_view kPrompt = "(spool) ";

/// The standard streams: with a line editor on a terminal, and otherwise as a transcript.
class StandardConsole final : public debugger::Console {
 public:
  StandardConsole() {
    if (::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0)
      editor_.emplace(std::string(kPrompt), "debug");
  }

  bool is_terminal() const { return editor_.has_value(); }

  std::optional<std::string> read(const debugger::Completer& complete) override {
    std::optional<std::string> line = editor_ ? editor_->read(complete) : read_and_echo();
    if (!line) print("quit\n");
    if (editor_) Interrupts::take();
    return line;
  }

  bool take_interrupt() override {
    if (!Interrupts::take()) return false;
    if (editor_) print("\n");  // After the terminal's "^C".
    return true;
  }

  Paint paint() const override { return editor_ ? Paint::for_file(STDOUT_FILENO) : Paint(); }

  void print(std::string_view text) override {
    fmt::print("{}", text);
    static_cast<void>(std::fflush(stdout));  // To keep its place among errors and prompts.
  }

  void complain(std::string_view text) override {
    const Paint paint = editor_ ? Paint::for_file(STDERR_FILENO) : Paint();
    fmt::print(stderr, "{}\n", paint(Colour::kRed, std::string(text)));
  }

 private:
  std::optional<std::string> read_and_echo() {
    interrupts_.reset();  // There is no call to stop, and no line to drop.
    print(kPrompt);
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    interrupts_.emplace({SIGINT});
    if (line.ends_with('\r')) line.pop_back();
    print(printable(line) + '\n');
    return line;
  }

  std::optional<LineEditor> editor_;
  std::optional<Interrupts> interrupts_{std::in_place, {SIGINT}};
};

struct Debug {
  SeededCall call;
  bool optimize = false;

  Options options() {
    return call.options() +
           Options{{"--optimize", "", &optimize,
                    "Debug the optimised tape of an ONNX model, which lacks many of its values"}};
  }

  debugger::Target target() const {
    const ModelFile file(call.model);
    const onnx::Source& source = file.source();
    CompileOptions compile;
    std::vector<std::string> results;
    if (!source.is_tape() && !optimize) {
      compile.optimize = false;
      compile.keep = {"*"};
      for (const onnx::ValueInfo& output : source.parse().graph.outputs)
        results.push_back(output.name);
    }
    ModelSession session = file.open(call.session, compile);
    NamedTensors inputs = call.inputs_for(session);
    Tape tape = call.tape_for(session, inputs);
    return {std::move(tape),
            call.function,
            std::move(inputs),
            call.session.device,
            call.session.threads,
            std::move(results),
            [this](const std::string& path) { call.refuse_to_replace(path); }};
  }

  void run() const {
    const debugger::Target debugged = target();
    StandardConsole console;
    if (!call.has_inputs() && !debugged.inputs.empty())
      console.complain("note: no inputs were given, so these are seeded");
    if (!debugger::debug(debugged, console) && !console.is_terminal())
      fail("a command was refused, or the call failed");
  }
};

}  // namespace

Command debug_command() {
  return make_command<Debug>("debug", "Step through a model, and look at its tensors");
}

}  // namespace spool::cli
