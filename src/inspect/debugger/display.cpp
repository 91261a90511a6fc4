#include "inspect/debugger/display.hpp"

#include <algorithm>

#include "core/forms.hpp"
#include "core/scalar.hpp"
#include "core/statistics.hpp"
#include "inspect/debugger/excerpt.hpp"
#include "inspect/disassemble.hpp"
#include "tape/place_name.hpp"

namespace spool::debugger {
namespace {

using tape::Place;
using Places = std::vector<Place>;

/// Of a list of operands or arguments, which may be very long.
constexpr std::size_t kMostListed = 8;

std::string only_element(const Tensor& tensor) {
  const std::string listed = first_elements(tensor);
  return listed.substr(1, listed.size() - 2);
}

/// In characters, of valid UTF-8.
std::size_t width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

void add_once(Places& places, Place place) {
  if (std::ranges::count(places, place) == 0) places.push_back(place);
}

void add_rows(Rows& rows, const std::string& label, const Scope& scope, const Places& places) {
  for (const Place place : std::span(places).first(std::min(places.size(), kMostListed))) {
    if (std::optional<Row> row = Row::of(label, scope, place)) rows.push_back(std::move(*row));
  }
  if (places.size() > kMostListed)
    rows.push_back({label, fmt::format("and {} more", places.size() - kMostListed)});
}

/// Whether the place no longer holds what the instruction read there.
bool is_overwritten(const Scope& scope, Place place) {
  return scope.now.has_run() && std::ranges::count(scope.now.instruction().tensor_results, place);
}

/// What these launches, which have just ended, read from elsewhere, and the values that they made.
/// What passes between them, and constants without a name, are their own business.
std::pair<Places, Places> ports_of(const Scope& scope, const std::set<std::size_t>& launches) {
  const tape::Program& program = scope.now.program();
  const auto name = [&](Place place) { return program.declared(scope.function(), place).name; };
  Places inputs;
  Places results;
  std::set<Place> own;
  for (const std::size_t at : launches) {
    const tape::Instruction& launch = scope.function().code[at];
    const bool is_copy = program.kernels[launch.target].primitive == &primitives::kCopy;
    for (const auto& [place, view] : launch.tensors) {
      // That is how a Constant node is kept, and its constant may be named after an equal one.
      const bool is_literal =
          place.space == Place::Space::kConstant && (name(place).empty() || (is_copy && !view));
      if (!is_literal && !own.contains(place) && !is_overwritten(scope, place))
        add_once(inputs, place);
    }
    for (const Place place : launch.tensor_results) {
      own.insert(place);
      const std::string held = name(place);
      const bool is_value = !held.empty() && HeldName::parse(held).form.empty();
      // To keep a value may be to copy it.
      const auto is_copied = [&](Place other) { return is_value && name(other) == held; };
      std::erase_if(inputs, is_copied);
      std::erase_if(results, is_copied);
      if (is_value || at == scope.now.offset()) results.push_back(place);
    }
  }
  return {inputs, results};
}

}  // namespace

Row Row::of(std::string label, std::string_view name, const Tensor& tensor) {
  const std::int64_t most_shown = is_float(tensor.dtype()) ? 4 : 6;
  const bool is_short = tensor.rank() == 1 && tensor.count() <= most_shown;
  return {std::move(label), printable(name), to_string(tensor),
          tensor.count() == 1 ? only_element(tensor)
          : is_short          ? first_elements(tensor)
                              : to_string(Statistics(tensor))};
}

std::optional<Row> Row::of(std::string label, const Scope& scope, Place place) {
  const tape::Register declared = scope.now.program().declared(scope.function(), place);
  const std::string name =
      declared.name.empty()
          ? "$" + tape::place_name(place)
          : declared.name +
                std::string(vm::loop_remark(scope.function(), scope.now.offset(scope.out), place));
  if (declared.is_list) {
    return Row{std::move(label), printable(name), fmt::format("list of {}", declared.dtype),
               fmt::format("length {}", scope.frame().lists[place.index].items().size())};
  }
  const std::optional<Tensor> tensor = scope.now.read(place, scope.out);
  return tensor ? std::optional(of(std::move(label), name, *tensor)) : std::nullopt;
}

std::optional<Row> Row::of_integer(std::string label, const Scope& scope, std::size_t index) {
  const std::optional<std::int64_t> value = scope.integer(index);
  if (!value) return std::nullopt;
  return Row{std::move(label), fmt::format("$i{}", index), "integer", std::to_string(*value)};
}

std::string Display::table(const Rows& rows) const {
  constexpr std::size_t kWidest = 64;  // One long name should not push all the rows aside.
  const auto column = [&](std::string Row::*member) {
    std::size_t most = 0;
    for (const Row& row : rows) most = std::max(most, std::min(width(row.*member), kWidest));
    return [most, member](const Row& row) {
      return std::string(most == 0 ? 0 : most + 2 - std::min(width(row.*member), most), ' ');
    };
  };
  const auto after_label = column(&Row::label);
  const auto after_name = column(&Row::name);
  const auto after_type = column(&Row::type);
  std::string text;
  for (const Row& row : rows) {
    text += "  " + paint_(Colour::kFaint, row.label) + after_label(row) +
            paint_(Colour::kCyan, row.name);
    if (!row.type.empty()) text += after_name(row) + paint_(Colour::kGreen, row.type);
    if (!row.summary.empty()) text += after_type(row) + row.summary;
    text += '\n';
  }
  return text;
}

std::string Display::tensor(std::string_view name, const Tensor& tensor) const {
  const std::string title =
      paint_(Colour::kCyan, printable(name)) + ": " + paint_(Colour::kGreen, to_string(tensor));
  if (tensor.count() == 1) return fmt::format("{} = {}\n", title, only_element(tensor));
  const Statistics of(tensor);
  std::string line = to_string(of);
  if (!std::isnan(of.deviation)) line += fmt::format("; std {:g}", of.deviation);
  if (of.zeros > 0) line += fmt::format(", {} zero{}", of.zeros, of.zeros == 1 ? "" : "s");
  return fmt::format("{}\n  {}\n{}", title, line, excerpt(tensor));
}

std::string Display::heading(std::string_view reason, const std::string& what) const {
  if (reason.empty()) return what + '\n';
  return fmt::format("{}, {}\n", paint_(Colour::kBold, std::string(reason)), what);
}

std::string Display::address(const Scope& scope) const {
  return paint_(Colour::kBlue,
                outline_.address(scope.frame().function, scope.now.offset(scope.out)));
}

std::string Display::node_names(const std::vector<std::string>& nodes) const {
  const auto name = [&](const std::string& node) { return paint_(Colour::kYellow, quote(node)); };
  return (nodes.size() == 1 ? "node " : "nodes ") + join(nodes, name);
}

std::string Display::within(const Scope& scope) const {
  const auto nodes = outline_.nodes_at(scope.frame().function, scope.now.offset(scope.out));
  return nodes.empty() ? "" : " in " + node_names(nodes);
}

std::string Display::nodes(std::string_view reason, const Scope& scope) const {
  const auto [function, offset, is_after] = vm::Site::of(scope.now);
  const std::vector<std::string> ended = outline_.nodes_ended_at(function, offset);
  if (!is_after || ended.empty()) return instruction(reason, scope);

  std::set<std::size_t> launches;
  for (const std::string& node : ended) {
    const std::vector<std::size_t>& offsets = outline_.launches(function).at(node);
    launches.insert(offsets.begin(), offsets.end());
  }
  const auto [inputs, results] = ports_of(scope, launches);
  Rows rows;
  add_rows(rows, "in", scope, inputs);
  add_rows(rows, "out", scope, results);
  return heading(reason, fmt::format("after {} at {}", node_names(ended), address(scope))) +
         table(rows);
}

std::string Display::instruction(std::string_view reason, const Scope& scope) const {
  const vm::Moment& now = scope.now;
  const tape::Instruction& instruction = now.instruction();
  const auto& written = now.has_run() ? instruction.integer_results : std::vector<std::uint32_t>();
  Places inputs;
  for (const auto& [place, view] : instruction.tensors) {
    if (!is_overwritten(scope, place)) add_once(inputs, place);
  }
  std::set<std::size_t> integers;
  for_each_integer(instruction, [&](const tape::Int& integer) {
    if (integer.is_register && std::ranges::count(written, integer.value) == 0)
      integers.insert(static_cast<std::size_t>(integer.value));
  });

  Rows rows;
  add_rows(rows, "in", scope, inputs);
  for (const std::size_t index : integers) rows.push_back(*Row::of_integer("in", scope, index));
  if (now.has_run()) add_rows(rows, "out", scope, instruction.tensor_results);
  for (const std::size_t index : written) rows.push_back(*Row::of_integer("out", scope, index));
  const std::string_view when = now.has_run() ? "after" : "before";
  return heading(reason, fmt::format("{} {}{}", when, address(scope), within(scope))) +
         line(now.frame().function, now.offset(), true, false) + table(rows);
}

std::string Display::returned(const Scope& scope) const {
  const tape::Instruction& call = scope.function().code[scope.now.offset() - 1];
  Rows rows;
  add_rows(rows, "out", scope, call.tensor_results);
  return fmt::format("Returned from {}\n{}",
                     quote(outline_.program.functions[call.target].signature.name), table(rows));
}

std::string Display::frame(const Scope& scope) const {
  const std::vector<tape::Port>& ports = scope.function().signature.inputs;
  std::vector<std::string> arguments;
  for (std::uint32_t index = 0; index < std::min(ports.size(), kMostListed); ++index) {
    const Tensor tensor = *scope.now.read({Place::Space::kRegister, index}, scope.out);
    arguments.push_back(paint_(Colour::kCyan, printable(ports[index].name)) +
                        (tensor.rank() == 0 ? " = " + only_element(tensor)
                                            : ": " + paint_(Colour::kGreen, to_string(tensor))));
  }
  if (ports.size() > kMostListed) arguments.emplace_back("...");
  return fmt::format("#{:<2} {} ({}){}\n", scope.out, address(scope),
                     join(arguments, std::identity()), within(scope));
}

std::string Display::line(std::size_t function, std::size_t offset, bool is_current,
                          bool has_breakpoint) const {
  constexpr std::size_t kLongest = 400;  // A `return` may name every value of the model.
  const tape::Function& owner = outline_.program.functions[function];
  std::string text = print_instruction(outline_.program, owner, offset, Paint());
  text = text.size() > kLongest ? printable(text.substr(0, kLongest / 2)) + " ..."
                                : print_instruction(outline_.program, owner, offset, paint_);
  return fmt::format("{}{}{:4}  {}\n", has_breakpoint ? paint_(Colour::kRed, "*") : " ",
                     is_current ? paint_(Colour::kBold, ">") : " ", offset, text);
}

}  // namespace spool::debugger
