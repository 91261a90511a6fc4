// The commands that set breakpoints, and that let the call go on.
#include <algorithm>

#include "inspect/debugger/commands.hpp"

namespace spool::debugger::commands {
namespace {

/// "after predict:3, predict:7, predict:9 and 12 more".
std::string describe(const Outline& outline, const std::set<vm::Site>& sites) {
  constexpr std::size_t kShown = 3;
  std::vector<std::string> shown;
  std::optional<bool> was_after;
  for (const auto& [function, offset, is_after] : sites) {
    if (shown.size() == kShown) break;
    const std::string_view when = is_after ? "after " : "before ";
    const bool is_said = std::exchange(was_after, is_after) == is_after;
    shown.push_back(std::string(is_said ? "" : when) + outline.address(function, offset));
  }
  return join(shown, std::identity()) +
         (sites.size() > kShown ? fmt::format(" and {} more", sites.size() - kShown) : "");
}

void add(Request& request, Breakpoint breakpoint) {
  const std::int64_t number = ++request.session.breakpoints_made;
  request.print(fmt::format("Breakpoint {}: {}\n", number, breakpoint.description));
  request.session.breakpoints.emplace(number, std::move(breakpoint));
}

void go(Request& request, Pace::Unit unit, std::int64_t count = 1) {
  request.in.expect_end();
  Session& session = request.session;
  if (session.phase == Phase::kFailed || session.phase == Phase::kEnded) {
    fail("the call has {}; `run` starts it again",
         session.phase == Phase::kFailed ? "failed" : "ended");
  }
  session.pace.emplace(unit, request.scope.depth(), count);
}

}  // namespace

void set_breakpoint(Request& request) {
  const Outline& outline = request.session.outline;
  Scanner& in = request.in;
  const Scanner::Ends before_condition = [](std::string_view rest) {
    return rest.empty() || (rest.starts_with(' ') && Scanner(rest).take_word("if"));
  };
  const std::string where =
      in.name(outline.site_names, before_condition, "a node, a value or a function");
  Breakpoint breakpoint{quote(where), vm::find_sites(outline.program, where)};
  if (in.take_word("if")) {
    breakpoint.description += " if " + printable(in.rest());
    breakpoint.condition = parse_condition(in, outline, breakpoint.sites);
  }
  in.expect_end();
  breakpoint.description += ", " + describe(outline, breakpoint.sites);
  add(request, std::move(breakpoint));
}

void catch_nan(Request& request) {
  request.in.expect_end();
  for (const auto& [number, breakpoint] : request.session.breakpoints) {
    if (breakpoint.catches_nan()) fail("breakpoint {} does that already", number);
  }
  add(request, {"each new NaN"});
}

void delete_breakpoints(Request& request) {
  std::map<std::int64_t, Breakpoint>& all = request.session.breakpoints;
  std::set<std::int64_t> numbers;
  while (!request.in.done()) {
    const std::optional<std::int64_t> number = request.in.integer();
    if (!number) request.in.refuse("the number of a breakpoint");
    if (!all.contains(*number)) fail("there is no breakpoint {}", *number);
    numbers.insert(*number);
  }
  const std::size_t count = std::erase_if(
      all, [&](const auto& each) { return numbers.empty() || numbers.contains(each.first); });
  request.print(fmt::format("Deleted {} breakpoint{}\n", count, count == 1 ? "" : "s"));
}

void info_breakpoints(Request& request) {
  request.in.expect_end();
  if (request.session.breakpoints.empty()) request.print("There are no breakpoints\n");
  for (const auto& [number, breakpoint] : request.session.breakpoints) {
    request.print(fmt::format("{:3}  {}; {} hit{}\n", number, breakpoint.description,
                              breakpoint.hits, breakpoint.hits == 1 ? "" : "s"));
  }
}

void run(Request& request) {
  request.in.expect_end();
  if (request.session.phase != Phase::kReady) throw Restart();
  go(request, Pace::Unit::kCall);
}

void resume(Request& request) { go(request, Pace::Unit::kCall); }

void step(Request& request) { go(request, Pace::Unit::kInstruction, request.count()); }

void next(Request& request) { go(request, Pace::Unit::kNode, request.count()); }

void finish(Request& request) { go(request, Pace::Unit::kFunction); }

}  // namespace spool::debugger::commands
