// The debugger, which docs/debugger.md describes. It is an observer, and reads commands from inside
// the call that it watches.
#pragma once

#include <spool/runtime.hpp>

#include <functional>
#include <optional>

#include "core/colour.hpp"

namespace spool::debugger {

/// The texts that could replace a line from `start` on.
struct Completions {
  std::size_t start = 0;
  std::vector<std::string> texts{};
};

using Completer = std::function<Completions(std::string_view line)>;

/// The user's end of the conversation.
class Console {
 public:
  virtual ~Console() = default;

  /// The next command, without its newline; nothing at the end of the input.
  virtual std::optional<std::string> read(const Completer& complete) = 0;
  /// Whether the user has asked the call to stop, since this or `read` last returned.
  virtual bool take_interrupt() = 0;

  virtual Paint paint() const = 0;
  /// The text is whole lines.
  virtual void print(std::string_view text) = 0;
  /// For a refusal, a failure or a note. The text does not end in a newline.
  virtual void complain(std::string_view text) = 0;
};

/// The call to debug.
struct Target {
  Tape tape;
  std::string function;
  NamedTensors inputs;
  std::string device;
  std::size_t threads = 0;
  /// The model's own results, if the tape keeps every value as a further one. Otherwise, none.
  std::vector<std::string> results{};
  /// Refuses a file that `save` must not write.
  std::function<void(const std::string&)> check_output{};
};

/// Obeys commands until `quit` or the end of the input. Returns whether none was refused and the
/// call never failed. Refuses a call that cannot begin. Imports give zeros.
bool debug(const Target& target, Console& console);

}  // namespace spool::debugger
