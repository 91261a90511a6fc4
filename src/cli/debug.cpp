#include <atomic>
#include <csignal>
#include <iostream>

#include "cli/inputs.hpp"
#include "cli/line_editor.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/debugger.hpp"
#include "onnx/source.hpp"

namespace spool::cli {
namespace {

constexpr std::string_view kPrompt = "(spool) ";

std::atomic<bool> is_interrupted = false;

/// The standard streams: with a line editor on a terminal, and otherwise as a transcript.
class StandardConsole final : public debugger::Console {
 public:
  StandardConsole() {
    if (::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0)
      editor_.emplace(std::string(kPrompt), "debug");
    struct sigaction action {};
    action.sa_handler = [](int) { is_interrupted = true; };
    action.sa_flags = SA_RESTART;
    ::sigaction(SIGINT, &action, &on_int_);
  }
  ~StandardConsole() override { ::sigaction(SIGINT, &on_int_, nullptr); }

  bool is_terminal() const { return editor_.has_value(); }

  std::optional<std::string> read(const debugger::Completer& complete) override {
    std::optional<std::string> line = editor_ ? editor_->read(complete) : read_and_echo();
    if (!line) print("quit\n");
    is_interrupted = false;
    return line;
  }

  bool take_interrupt() override {
    if (!is_interrupted.exchange(false)) return false;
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
    print(kPrompt);
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    print(printable(line) + '\n');
    return line;
  }

  std::optional<LineEditor> editor_;
  struct sigaction on_int_ {};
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
    const std::filesystem::path path = call.model;
    const onnx::Source source(path);
    CompileOptions compile;
    std::vector<std::string> results;
    if (!source.is_tape() && !optimize) {
      compile.optimize = false;
      compile.keep = {"*"};
      for (const onnx::ValueInfo& output : source.parse().graph.outputs)
        results.push_back(output.name);
    }
    // A pipe can be read only once.
    ModelSession session = std::filesystem::is_regular_file(path)
                               ? ModelSession(path, call.session, compile)
                               : ModelSession(source.bytes().bytes, call.session, compile);
    NamedTensors inputs = call.inputs_for(session);
    Tape tape = session.tape_for(inputs);
    return {std::move(tape),
            call.function,
            std::move(inputs),
            call.session.device,
            call.session.threads,
            std::move(results),
            [this](const std::string& file) { call.refuse_to_replace(file); }};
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
