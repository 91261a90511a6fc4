// The NaN trap's message.
#include <algorithm>

#include "core/forms.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "primitives/backward.hpp"
#include "primitives/matmul.hpp"
#include "primitives/reach.hpp"
#include "tape/place_name.hpp"
#include "vm/names.hpp"
#include "vm/nan_trail.hpp"

namespace spool::vm {
namespace {

using Kind = Origin::Kind;
using Part = Origin::Part;
using Space = tape::Place::Space;

std::string node_text(const std::string& source) {
  if (source.empty()) return "an unnamed operation";
  return (is_backward(source) ? "the gradient of node " : "node ") + quote(forward_source(source));
}

/// "matmul 'up' (predict:12)".
std::string launch_text(const Launched& launch) {
  return fmt::format("{} ({}:{})", describe(launch.kernel.primitive->name, launch.kernel.source),
                     printable(launch.function.signature.name), launch.offset);
}

/// Its name, without the form `undone`; or else what `spool dis` calls it.
std::string name_of(const Launched& launch, tape::Place place, std::string_view undone = {}) {
  const std::string name = launch.program.declared(launch.function, place).name;
  const HeldName held = HeldName::parse(name);
  if (name.empty()) return tape::place_name(place);
  return quote(held.form == undone ? held.name : name) +
         std::string(loop_remark(launch.function, launch.offset, place));
}

/// Of a weight into which the compiler has folded a later node's factor.
std::optional<std::string> scaled_weight(const Launched& launch, tape::Place place) {
  if (place.space != Space::kConstant) return std::nullopt;
  const HeldName held = HeldName::parse(launch.program.constants[place.index].name);
  return held.form.starts_with(form::kScaled) ? std::optional(std::string(held.name))
                                              : std::nullopt;
}

/// The node that was folded into a product's weights. A batch norm leaves its shift as the
/// epilogue's first sum, and a factor's NaN is in that too. A lone factor leaves no trace.
std::string folded_node(const Launched& launch) {
  const std::span shifts = std::span(launch.inputs).subspan(launch.own_inputs().size());
  if (!shifts.empty() && shifts[0].place.space == Space::kConstant && shifts[0].oddities.any()) {
    const std::vector<Step>& steps = launch.expression->steps;
    const auto sum = std::ranges::find(steps, ScalarOp::kAdd, &Step::op);
    if (sum != steps.end() && !sum->source.empty()) return node_text(sum->source);
  }
  return "a later node";
}

std::string tensor_text(const Launched& launch, const Launched::Input& input) {
  if (input.maker.argument != nullptr) return "the input " + quote(input.maker.argument->name);
  if (const std::optional<std::string> weight = scaled_weight(launch, input.place)) {
    return fmt::format("the constant that was folded at compile time from {} and {}",
                       quote(*weight), folded_node(launch));
  }
  const tape::Place place = input.place;
  const std::string name = name_of(launch, place, form::kPacked);
  if (place.space == Space::kConstant) return "the constant " + name;
  if (place.space == Space::kGlobal) return "the global " + name;
  for (const tape::Instruction& each : launch.function.code) {
    if (each.opcode == tape::Opcode::kCallImport &&
        std::ranges::count(each.tensor_results, place) > 0)
      return "a result of the import " + quote(launch.program.imports[each.target].name);
  }
  return "the value " + name;
}

std::string position_text(const Shape& position, const Shape& sizes) {
  return sizes.empty() ? "" : fmt::format(" at {} of {}", position, sizes);
}

/// Of the element that was read. Weights in panels are told of as they were before packing.
std::string element_text(const Origin& origin) {
  const Launched& launch = *origin.launch;
  const Launched::Input& input = launch.inputs[origin.input];
  const Shape& sizes = input.whole.shape();
  const Shape position = position_at(origin.index, sizes);
  if (origin.input != 1 || !launch.kernel.attributes.has("packed") || sizes != input.view.sizes)
    return position_text(position, sizes);
  const std::int64_t column = position[0] * primitives::kPanel + position.back();
  return position_text(with_last(part(position, 1, position.size()), column),
                       primitives::unpacked_sizes(launch.kernel, sizes));
}

/// "sub(inf, inf)".
std::string step_text(const Origin& origin, const Step& step) {
  const auto value = [&](std::uint16_t operand) {
    const DType dtype = origin.launch->expression->steps[operand].dtype;
    const Scalar number = origin.values[operand];
    return is(Oddity::kNan, number, dtype) ? "NaN" : to_string(number, dtype);
  };
  return fmt::format("{}({})",
                     step.op == ScalarOp::kCast ? to_string(step.dtype) : info(step.op).name,
                     join(step.used(), value));
}

/// What happened, to `what`: "a NaN" or "an infinity".
std::string headline(const Origin& origin, std::string_view what) {
  const Launched& launch = *origin.launch;
  const std::string node = node_text(origin.node);
  if (origin.kind == Kind::kWritten) return fmt::format("{} has {} as a constant", node, what);
  if (origin.kind == Kind::kRead) {
    return fmt::format("{} has {}{}, which {} read first",
                       tensor_text(launch, launch.inputs[origin.input]), what, element_text(origin),
                       node);
  }
  if (origin.step) {
    return fmt::format("{} made {}: {}", node, what,
                       step_text(origin, launch.expression->steps[*origin.step]));
  }
  return fmt::format("{} made {} in its {}", node, what,
                     origin.part == Part::kFold ? launch.kernel.attributes.text("fold")
                                                : std::string(launch.kernel.primitive->name));
}

/// " at [0, 3] of [2, 8], in the epilogue of matmul 'up' (predict:12)".
std::string place_text(const Origin& origin) {
  constexpr std::array kParts{"", "the product of ", "the epilogue of ", "the body of ",
                              "the fold of "};
  const Launched& launch = *origin.launch;
  const bool is_in_result = origin.part == Part::kFold || launch.expression == nullptr;
  const std::string position = position_text(
      origin.position, is_in_result ? launch.result_shapes[origin.result] : launch.domain);
  return fmt::format("{}{} in {}{}", position, position.empty() ? "" : ",",
                     kParts[static_cast<std::size_t>(origin.part)], launch_text(launch));
}

/// A line for each of the last steps that led to the origin's own, if any did.
std::string steps_text(const Origin& origin) {
  constexpr std::size_t kShown = 8;
  if (!origin.step) return "";
  const std::vector<Step>& steps = origin.launch->expression->steps;
  std::vector<bool> leads_there(steps.size());
  leads_there[*origin.step] = true;
  std::vector<std::string> lines;
  for (std::size_t number = *origin.step + 1; number-- > 0 && lines.size() < kShown;) {
    const Step& step = steps[number];
    if (!leads_there[number] || step.used().empty()) continue;
    for (const std::uint16_t operand : step.used()) leads_there[operand] = true;
    const std::string value =
        number == *origin.step ? "NaN" : to_string(origin.values[number], step.dtype);
    lines.push_back(fmt::format("\n    {} = {}{}", step_text(origin, step), value,
                                step.source.empty() ? "" : "  from " + quote(step.source)));
  }
  std::ranges::reverse(lines);
  return lines.size() > 1 ? "\n  the steps there:" + join(lines, std::identity(), "") : "";
}

std::string inputs_text(const Launched& launch) {
  std::string text;
  std::set<tape::Place> listed;
  for (const Launched::Input& input : launch.inputs) {
    if (!listed.insert(input.place).second) continue;
    text += fmt::format("\n    {} {}: {}", name_of(launch, input.place), input.whole,
                        input.whole.count() == 1 ? first_elements(input.whole)
                                                 : to_string(Statistics(input.whole)));
  }
  return text.empty() ? "" : "\n  that kernel's inputs:" + text;
}

/// Whether it was read from a constant that is not one of the model's.
bool is_folded(const Origin& origin) {
  if (origin.kind != Kind::kRead) return false;
  const Launched& launch = *origin.launch;
  const tape::Place place = launch.inputs[origin.input].place;
  return place.space == Space::kConstant &&
         (launch.program.constants[place.index].name.empty() || scaled_weight(launch, place));
}

}  // namespace

std::string nan_message(const Origin& origin, const Launched& last) {
  const Launched& launch = *origin.launch;
  std::string text = headline(origin, "a NaN");
  if (origin.is_filler() && origin.computed_with_by)
    text += fmt::format(", and {} computed with it", node_text(*origin.computed_with_by));
  text += "\n " + place_text(origin) + steps_text(origin) + inputs_text(launch);

  std::set<std::string> told;
  for (const Origin& infinity : origin.infinities) {
    const std::string lines = fmt::format("\n  before that, {}\n   {}",
                                          headline(infinity, "an infinity"), place_text(infinity));
    if (told.insert(lines).second) text += lines;
  }
  if (&launch != &last) text += "\n  the NaN got as far as " + launch_text(last);
  if (is_folded(origin) || std::ranges::any_of(origin.infinities, is_folded)) {
    text +=
        "\n  to see into what the compiler folded, trap a tape from `spool compile --no-optimize` "
        "(optimize=False in Python)";
  }
  return text;
}

}  // namespace spool::vm
