#pragma once

#include <filesystem>
#include <memory>

#include "inspect/debugger.hpp"

struct editline;
struct history;

namespace spool::cli {

/// Reads lines from the terminal with libedit: Emacs's keys or those of ~/.editrc, history, and
/// completion by Tab. Ctrl-C drops the line.
class LineEditor {
 public:
  /// The history is kept in "spool/NAME_history" under $XDG_STATE_HOME, if that can be written.
  LineEditor(std::string prompt, std::string_view name);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Without its newline. Nothing at the end of the input.
  std::optional<std::string> read(const debugger::Completer& complete);

 private:
  static LineEditor& of(::editline* editor);

  // These give what libedit is to do next.
  unsigned char complete();
  unsigned char cancel();

  void remember(const std::string& line);

  std::string prompt_;
  std::filesystem::path history_file_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<::editline, void (*)(::editline*)> editor_;
  const debugger::Completer* completer_ = nullptr;
  bool is_cancelled_ = false;
};

}  // namespace spool::cli
