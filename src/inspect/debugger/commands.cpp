// The table of commands, which reading a line, `help` and completion all go by.
#include "inspect/debugger/commands.hpp"

#include <algorithm>

#include "core/nearest.hpp"

namespace spool::debugger {
namespace {

/// The names that complete a command's arguments.
enum class Takes : std::uint8_t { kNothing, kSites, kTensors, kCommands };

struct Command {
  std::string_view name;  ///< One word or two. Any beginning of each will do, if no other has it.
  std::string_view alias;
  std::string_view arguments;
  std::string_view summary;
  void (*obey)(Request&);
  Takes takes = Takes::kNothing;
  bool repeats = false;
  std::string_view details{};

  /// Empty past the last.
  std::string_view word(std::size_t index) const {
    Scanner words(name);
    if (index > 0) words.word();
    return words.word();
  }
};

constexpr std::string_view kBreakDetails = R"(
WHERE is a node or a value of the model, or a pattern of those in which * is any text: the call stops
once that has been computed. Or it is FUNCTION or FUNCTION:OFFSET: it stops before that instruction.

CONDITION compares numbers, integer registers, elements, statistics and `hits` with == != < <= > >=,
and joins comparisons with and, or, not and parentheses. `help print` lists the statistics.

  break /layer.3/Softmax
  break *Add* if max(result) > 100 or nans(result) > 0
  break predict:12 if hits == 3 and y[0, -1] < 0
)";

constexpr std::string_view kPrintDetails = R"(
VALUE is a name in the model; a register such as t3, i0, c1 or g0; or `result`, which the instruction
has just written. The model's names come first, and $t3 is always the register. Indices and slices
are NumPy's. A name needs quotes only where it could be taken for a longer one.

The statistics are min, max, mean and std of the finite elements, and nans, infs, zeros and size.

  print hidden[0, -2:, ::64]
  print max(hidden[..., 0])
)";

void help(Request& request);

void quit(Request& request) {
  request.in.expect_end();
  throw Quit();
}

using enum Takes;

constexpr Command kTable[] = {
    {"break", "b", "WHERE [if CONDITION]", "Stop at a node, value, pattern, function or offset",
     commands::set_breakpoint, kSites, false, kBreakDetails},
    {"catch nan", "", "", "Stop at each new NaN that --trap-nan would stop at",
     commands::catch_nan},
    {"delete", "d", "[NUMBER...]", "Delete these breakpoints, or all",
     commands::delete_breakpoints},
    {"run", "r", "", "Run from the start, with fresh globals", commands::run},
    {"continue", "c", "", "Go on", commands::resume, kNothing, true},
    {"next", "n", "[COUNT]", "Compute the next node, over any calls", commands::next, kNothing,
     true},
    {"step", "s", "[COUNT]", "Run one instruction, into a call", commands::step, kNothing, true},
    {"finish", "", "", "Go on until the selected function returns", commands::finish, kNothing,
     true},
    {"print", "p", "VALUE[SLICES]", "Show a tensor, or a statistic such as max(VALUE)",
     commands::print, kTensors, false, kPrintDetails},
    {"save", "", "VALUE FILE.npy", "Write a tensor, or a slice of one", commands::save, kTensors},
    {"list", "l", "[WHERE]", "Show the instructions around here, or there", commands::list, kSites},
    {"backtrace", "bt", "", "List the running functions", commands::backtrace},
    {"frame", "f", "[NUMBER]", "Select a frame, or show the selected one", commands::frame},
    {"up", "", "[COUNT]", "Select the caller", commands::up, kNothing, true},
    {"down", "", "[COUNT]", "Select the callee", commands::down, kNothing, true},
    {"info breakpoints", "", "", "List the breakpoints", commands::info_breakpoints},
    {"info nodes", "", "[PATTERN]", "List the nodes, in the order of their instructions",
     commands::info_nodes, kSites},
    {"info values", "", "[PATTERN]", "List the frame's values; a pattern finds weights too",
     commands::info_values, kTensors},
    {"info registers", "", "", "List the frame's registers", commands::info_registers},
    {"info globals", "", "[PATTERN]", "List the globals", commands::info_globals, kTensors},
    {"help", "h", "[COMMAND]", "List the commands, or explain one", help, kCommands},
    {"quit", "q", "", "Leave", quit},
};

using Commands = std::vector<const Command*>;

Commands all_commands() {
  Commands all;
  for (const Command& command : kTable) all.push_back(&command);
  return all;
}

/// Each once.
std::vector<std::string> words_of(const Commands& commands, std::size_t index) {
  std::vector<std::string> words;
  for (const Command* command : commands) words.emplace_back(command->word(index));
  words.erase(std::unique(words.begin(), words.end()), words.end());
  return words;
}

/// Reads a word, and gives those of the commands that have it at this index.
Commands narrow(Scanner& in, const Commands& commands, std::size_t index) {
  const std::vector<std::string> words = words_of(commands, index);
  const std::string_view typed = in.word();
  if (typed.empty()) in.refuse(index == 0 ? "a command" : "one of " + join(words, quote));
  Commands found;
  for (const Command* command : commands) {
    if (index == 0 && command->alias == typed) return {command};
    if (command->word(index).starts_with(typed)) found.push_back(command);
  }
  const std::vector<std::string> meant = words_of(found, index);
  if (meant.size() > 1) fail("{} could be any of {}", quote(typed), join(meant, quote));
  if (!found.empty()) return found;
  const std::string before = index > 0 ? fmt::format("{} ", commands[0]->word(0)) : "";
  fail("there is no command {}; {}", quote(before + std::string(typed)),
       nearest_names(typed, words));
}

const Command& read_command(Scanner& in) {
  const Commands found = narrow(in, all_commands(), 0);
  return *(found[0]->word(1).empty() ? found : narrow(in, found, 1))[0];
}

void help(Request& request) {
  const bool is_general = request.in.done();
  Commands shown = is_general ? all_commands() : narrow(request.in, all_commands(), 0);
  if (!request.in.done() && !shown[0]->word(1).empty()) shown = narrow(request.in, shown, 1);
  request.in.expect_end();
  const Paint paint = request.session.console.paint();
  for (const Command* command : shown) {
    const std::string usage = fmt::format("{} {}", command->name, command->arguments);
    request.print(fmt::format("  {}{:4}{}\n", paint(Colour::kBold, fmt::format("{:28}", usage)),
                              command->alias, command->summary));
    if (!is_general) request.print(command->details);
  }
  if (is_general) {
    request.print(
        "\nAny clear beginning of a command will do, and an empty line repeats a step. Ctrl-C "
        "stops "
        "the call.\n`help break` and `help print` say more.\n");
  }
}

/// Those of the names that the text from `start` on begins.
Completions beginning_with(std::string_view line, std::size_t start,
                           std::span<const std::string> names) {
  Completions found{start};
  for (const std::string& name : names) {
    std::string spelt = printable(name);
    if (spelt.starts_with(line.substr(start))) found.texts.push_back(std::move(spelt));
  }
  return found;
}

Completions complete(const Outline& outline, std::string_view line) try {
  Scanner in(line);
  const auto position = [&] {
    return in.done() ? line.size() : static_cast<std::size_t>(in.rest().data() - line.data());
  };
  Commands found = all_commands();
  for (std::size_t index = 0; index < 2 && !found[0]->word(index).empty(); ++index) {
    if (line.find(' ', position()) == std::string_view::npos)
      return beginning_with(line, position(), words_of(found, index));
    found = narrow(in, found, index);
  }
  const Takes takes = found[0]->takes;
  if (takes == kNothing) return {};
  if (takes == kCommands) return beginning_with(line, position(), words_of(all_commands(), 0));

  // A name may hold anything, so the earliest place where one could begin is taken.
  const std::size_t condition = takes == kSites ? line.find(" if ") : 0;
  for (std::size_t start = position(); start <= line.size(); ++start) {
    const char before = line[start - 1];
    const bool may_begin = start == position() || before == '(' || before == '\'' ||
                           (takes == kSites && start > condition && before == ' ');
    if (!may_begin) continue;
    Completions names =
        beginning_with(line, start, start > condition ? outline.tensor_names : outline.site_names);
    if (!names.texts.empty()) return names;
  }
  return {};
} catch (const Error&) {
  return {};  // The command is unknown.
}

void obey(Session& session, Scope& scope, const std::string& typed) {
  const std::string line = Scanner(typed).done() ? session.repeated : typed;
  Request request{session, scope, Scanner(line)};
  if (request.in.done() || request.in.take("#")) return;
  session.repeated.clear();
  const Command& command = read_command(request.in);
  command.obey(request);
  if (command.repeats) session.repeated = line;
}

}  // namespace

std::int64_t Request::count() {
  const std::optional<std::int64_t> given = in.done() ? 1 : in.integer();
  if (!given) in.refuse("a count");
  if (*given < 1) fail("the count must be at least 1, not {}", *given);
  in.expect_end();
  return *given;
}

void converse(Session& session, Scope scope) {
  for (session.pace.reset(); !session.pace;) {
    const std::optional<std::string> line = session.console.read(
        [&](std::string_view typed) { return complete(session.outline, typed); });
    if (!line) throw Quit();
    try {
      obey(session, scope, *line);
    } catch (const Error& error) {
      session.complain(error.what());
    }
  }
}

}  // namespace spool::debugger
