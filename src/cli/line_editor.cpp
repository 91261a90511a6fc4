#include "cli/line_editor.hpp"

#include <histedit.h>
#include <termios.h>

#include <algorithm>
#include <clocale>

#include "core/error.hpp"

namespace spool::cli {
namespace {

constexpr int kLinesKept = 1000;

/// Empty if the user has no home.
std::filesystem::path state_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && state[0] == '/') return std::filesystem::path(state) / "spool";
  const char* home = std::getenv("HOME");
  if (home != nullptr && home[0] == '/') return std::filesystem::path(home) / ".local/state/spool";
  return {};
}

/// Makes the terminal raw before the prompt shows, and Ctrl-C a key: as a signal, it could come
/// just before the read and be missed. libedit undoes both at the end of the line.
void take_keys(EditLine* editor) {
  el_set(editor, EL_PREP_TERM, 1);
  termios modes{};
  if (::tcgetattr(STDIN_FILENO, &modes) != 0 || (modes.c_lflag & ICANON) != 0) return;
  modes.c_cc[VINTR] = _POSIX_VDISABLE;
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

/// It does not end inside a character.
std::string common_prefix(const std::vector<std::string>& texts) {
  const auto& [least, greatest] = std::ranges::minmax(texts);
  auto end = std::ranges::mismatch(least, greatest).in2;
  while (end != greatest.begin() && end != greatest.end() && (*end & 0xc0) == 0x80) --end;
  return {greatest.begin(), end};
}

void show_choices(const std::vector<std::string>& texts, int line_width) {
  constexpr std::size_t kMostShown = 60;
  const auto shown = std::span(texts).first(std::min(texts.size(), kMostShown));
  const std::size_t width = std::ranges::max(shown, {}, &std::string::size).size() + 2;
  const std::size_t columns = std::max<std::size_t>(1, line_width / width);
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const bool is_last_column = (i + 1) % columns == 0;
    fmt::print("{}{:{}}", i % columns == 0 ? "\n" : "", shown[i], is_last_column ? 1 : width);
  }
  if (texts.size() > shown.size()) fmt::print("\nand {} more", texts.size() - shown.size());
  fmt::print("\n");
}

}  // namespace

LineEditor::LineEditor(std::string prompt, std::string_view name)
    : prompt_(std::move(prompt)), history_(history_init(), history_end), editor_(nullptr, el_end) {
  // libedit takes its encoding from the locale, and names are UTF-8 whatever that is.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  editor_.reset(el_init("spool", stdin, stdout, stderr));
  if (!editor_ || !history_) throw std::bad_alloc();

  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kLinesKept);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  if (const std::filesystem::path folder = state_folder(); !folder.empty()) {
    history_file_ = folder / fmt::format("{}_history", name);
    history(history_.get(), &event, H_LOAD, history_file_.c_str());
  }

  EditLine* const editor = editor_.get();
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_HIST, history, history_.get());
  el_set(
      editor, EL_PROMPT, +[](EditLine* self) { return of(self).prompt_.data(); });
  el_set(
      editor, EL_ADDFN, "complete", "", +[](EditLine* self, int) { return of(self).complete(); });
  el_set(
      editor, EL_ADDFN, "cancel", "", +[](EditLine* self, int) { return of(self).cancel(); });
  for (const auto& [key, action] : {std::pair{"^C", "cancel"},
                                    {"^I", "complete"},
                                    {"^R", "em-inc-search-prev"},
                                    {"^W", "ed-delete-prev-word"},
                                    {"\\e[3~", "ed-delete-next-char"}})
    el_set(editor, EL_BIND, key, action, nullptr);
  el_source(editor, nullptr);
}

LineEditor::~LineEditor() = default;

LineEditor& LineEditor::of(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor*>(self);
}

std::optional<std::string> LineEditor::read(const debugger::Completer& complete) {
  completer_ = &complete;
  for (;;) {
    is_cancelled_ = false;
    take_keys(editor_.get());
    int count = 0;
    const char* text = el_gets(editor_.get(), &count);
    if (is_cancelled_ || (count < 0 && errno == EINTR)) {
      fmt::print("^C\n");
      continue;
    }
    if (text == nullptr) return std::nullopt;
    std::string line = text;
    if (line.ends_with('\n')) line.pop_back();
    remember(line);
    return line;
  }
}

void LineEditor::remember(const std::string& line) {
  if (line.find_first_not_of(' ') == std::string::npos) return;
  HistEvent event;
  history(history_.get(), &event, H_ENTER, line.c_str());
  if (history_file_.empty()) return;
  std::error_code ignored;  // One can debug without a history.
  std::filesystem::create_directories(history_file_.parent_path(), ignored);
  history(history_.get(), &event, H_SAVE, history_file_.c_str());
}

unsigned char LineEditor::complete() {
  const LineInfo* info = el_line(editor_.get());
  const std::string line(info->buffer, info->cursor);
  const auto [start, texts] = (*completer_)(line);
  if (texts.empty()) return CC_ERROR;
  const std::string more =
      (texts.size() == 1 ? texts[0] + ' ' : common_prefix(texts)).substr(line.size() - start);
  if (!more.empty()) return el_insertstr(editor_.get(), more.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  int width = 0;
  el_get(editor_.get(), EL_GETTC, "co", &width, nullptr);
  show_choices(texts, std::max(width, 1));
  return CC_REDISPLAY;
}

unsigned char LineEditor::cancel() {
  is_cancelled_ = true;
  return CC_EOF;
}

}  // namespace spool::cli
