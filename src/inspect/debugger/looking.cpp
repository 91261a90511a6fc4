// The commands that look at a waiting call.
#include <spool/data.hpp>

#include <algorithm>

#include "core/nearest.hpp"
#include "inspect/debugger/commands.hpp"
#include "tape/place_name.hpp"
#include "vm/holders.hpp"

namespace spool::debugger::commands {
namespace {

using tape::Place;

std::string line_at(const Request& request, std::size_t function, std::size_t offset) {
  const Scope& scope = request.scope;
  const bool is_current =
      function == scope.frame().function && offset == scope.now.offset(scope.out);
  const bool has_breakpoint = std::ranges::any_of(request.session.breakpoints, [&](const auto&
                                                                                       each) {
    const std::set<vm::Site>& sites = each.second.sites;
    return sites.contains({function, offset, false}) || sites.contains({function, offset, true});
  });
  return request.session.display.line(function, offset, is_current, has_breakpoint);
}

void select(Request& request, std::size_t out) {
  Scope& scope = request.scope;
  scope.out = out;
  request.print(request.session.display.frame(scope) +
                line_at(request, scope.frame().function, scope.now.offset(out)));
}

/// The rest of the line, or else "*". Refuses one that matches none of the names.
std::string read_pattern(Scanner& in, std::span<const std::string> names, std::string_view kind) {
  if (in.done()) return "*";
  std::string pattern = in.last_name(names, "a pattern");
  if (std::ranges::none_of(names, [&](const auto& name) { return matches(pattern, name); }))
    fail("no {} matches {}; {}", kind, quote(pattern), nearest_names(pattern, names));
  return pattern;
}

void print_rows(const Request& request, const Rows& rows, std::string_view otherwise) {
  request.print(rows.empty() ? std::string(otherwise) + '\n' : request.session.display.table(rows));
}

}  // namespace

void backtrace(Request& request) {
  constexpr std::size_t kAtEachEnd = 16;
  request.in.expect_end();
  Scope scope = request.scope;
  const std::size_t depth = scope.now.depth();
  for (scope.out = 0; scope.out < depth; ++scope.out) {
    if (scope.out == kAtEachEnd && depth > 2 * kAtEachEnd + 1) {
      request.print(fmt::format("    ... {} frames ...\n", depth - 2 * kAtEachEnd));
      scope.out = depth - kAtEachEnd;
    }
    request.print(request.session.display.frame(scope));
  }
}

void frame(Request& request) {
  if (request.in.done()) return select(request, request.scope.out);
  const std::optional<std::int64_t> number = request.in.integer();
  if (!number) request.in.refuse("the number of a frame");
  request.in.expect_end();
  const std::size_t depth = request.scope.now.depth();
  if (*number < 0 || std::cmp_greater_equal(*number, depth))
    fail("there is no frame {}; the outermost is {}", *number, depth - 1);
  select(request, static_cast<std::size_t>(*number));
}

void up(Request& request) {
  const auto count = static_cast<std::size_t>(request.count());
  if (request.scope.depth() == 1) fail("this is the outermost frame");
  select(request, request.scope.out + std::min(count, request.scope.depth() - 1));
}

void down(Request& request) {
  const auto count = static_cast<std::size_t>(request.count());
  if (request.scope.out == 0) fail("this is the innermost frame");
  select(request, request.scope.out - std::min(count, request.scope.out));
}

void list(Request& request) {
  constexpr std::size_t kAround = 5;
  const Outline& outline = request.session.outline;
  vm::Site centre{request.scope.frame().function, request.scope.now.offset(request.scope.out)};
  if (!request.in.done()) {
    const std::string where = request.in.last_name(outline.site_names, "a node or a function");
    centre = *vm::find_sites(outline.program, where).begin();
  }
  const tape::Function& function = outline.program.functions[centre.function];
  const std::size_t first = centre.offset - std::min(centre.offset, kAround);
  const std::size_t end = std::min(first + 2 * kAround + 1, function.code.size());
  request.print(fmt::format("function {}\n", quote(function.signature.name)));
  for (std::size_t offset = first; offset < end; ++offset)
    request.print(line_at(request, centre.function, offset));
}

void info_registers(Request& request) {
  request.in.expect_end();
  const Scope& scope = request.scope;
  Rows rows;
  for (std::uint32_t index = 0; index < scope.function().registers.size(); ++index) {
    const Place place{Place::Space::kRegister, index};
    std::optional<Row> row = Row::of(tape::place_name(place), scope, place);
    if (!row) continue;
    row->name = printable(scope.function().registers[index].name);
    rows.push_back(std::move(*row));
  }
  for (std::size_t index = 0; index < scope.function().integer_registers; ++index) {
    if (const std::optional<std::int64_t> value = scope.integer(index))
      rows.push_back({fmt::format("i{}", index), "", "integer", std::to_string(*value)});
  }
  print_rows(request, rows, "No register has been written");
}

void info_values(Request& request) {
  const Outline& outline = request.session.outline;
  const Scope& scope = request.scope;
  const bool has_pattern = !request.in.done();
  const std::string pattern = read_pattern(request.in, outline.tensor_names, "value");
  Rows rows;
  std::set<std::string_view> shown;
  for (const vm::Holder& holder : vm::holders_in(outline.program, scope.function())) {
    if (!holder.order || !matches(pattern, holder.name) || shown.contains(holder.name) ||
        !scope.now.read(holder.place, scope.out))
      continue;
    shown.insert(holder.name);
    rows.push_back(Row::of("", holder.name, vm::find_tensor(scope.now, holder.name, scope.out)));
  }
  for (const std::string& name : outline.tensor_names) {
    if (!has_pattern || !matches(pattern, name) || shown.contains(name)) continue;
    if (const std::optional<Tensor> stored = vm::read_stored(scope.now, name))
      rows.push_back(Row::of("", name, *stored));
  }
  print_rows(request, rows, "None has been computed in this frame");
}

void info_globals(Request& request) {
  std::vector<std::string> names;
  for (const tape::Stored& global : request.session.outline.program.globals)
    names.push_back(global.name);
  const std::string pattern = read_pattern(request.in, names, "global");
  Rows rows;
  for (std::uint32_t index = 0; index < names.size(); ++index) {
    const Place place{Place::Space::kGlobal, index};
    if (matches(pattern, names[index]))
      rows.push_back(*Row::of(tape::place_name(place), request.scope, place));
  }
  print_rows(request, rows, "The tape has no globals");
}

void info_nodes(Request& request) {
  const Outline& outline = request.session.outline;
  const std::size_t function = request.scope.frame().function;
  std::vector<std::string> names;
  for (const auto& [node, offsets] : outline.launches(function)) names.push_back(node);
  const std::string pattern = read_pattern(request.in, names, "node of this function");
  Rows rows;
  for (std::size_t offset = 0; offset < request.scope.function().code.size(); ++offset) {
    for (const std::string& node : outline.nodes_ended_at(function, offset)) {
      if (matches(pattern, node))
        rows.push_back({outline.address(function, offset), printable(node)});
    }
  }
  print_rows(request, rows, "No instruction of this function is from a node");
}

void print(Request& request) {
  const Outline& outline = request.session.outline;
  const std::string text = printable(request.in.rest());
  if (const std::optional<Measure> measure = Measure::parse(request.in, outline)) {
    request.in.expect_end();
    return request.print(fmt::format("{} = {:.9g}\n", text, (*measure)(request.scope)));
  }
  const Reference reference = Reference::parse(request.in, outline);
  request.in.expect_end();
  const std::optional<std::vector<Tensor>> items = reference.read_list(request.scope);
  if (!items)
    return request.print(request.session.display.tensor(text, reference.read(request.scope)));
  Rows rows;
  for (const Tensor& item : *items)
    rows.push_back(Row::of("", fmt::format("[{}]", rows.size()), item));
  request.print(fmt::format("{}: a list of length {}\n{}", text, rows.size(),
                            request.session.display.table(rows)));
}

void save(Request& request) {
  const Reference reference = Reference::parse(request.in, request.session.outline);
  const std::string path = request.in.last_name({}, "a file");
  if (!path.ends_with(".npy")) fail("the file's name must end in .npy, unlike {}", quote(path));
  if (const auto& check = request.session.target.check_output) check(path);
  const Tensor tensor = reference.read(request.scope);
  write_npy(path, tensor);
  request.print(fmt::format("Wrote {} to {}\n", tensor, quote(path)));
}

}  // namespace spool::debugger::commands
