#include "inspect/assembly/listing.hpp"

#include <algorithm>

#include "inspect/assembly/statements.hpp"
#include "inspect/assembly/types.hpp"
#include "tape/place_name.hpp"

namespace spool::assembly {
namespace {

using tape::Instruction;
using tape::Place;
using tape::Target;

/// Of a table with `size` entries: all but the longest tail that is used once each and in order.
std::size_t entries_to_declare(const tape::Program& program, Target table, std::size_t size) {
  std::vector<std::size_t> uses(size);
  std::vector<std::size_t> times(size);
  std::size_t time = 0;
  for (const tape::Function& function : program.functions) {
    for (const Instruction& instruction : function.code) {
      if (layout(instruction.opcode).target != table) continue;
      ++uses[instruction.target];
      times[instruction.target] = time++;
    }
  }
  for (; size > 0 && uses[size - 1] == 1 && times[size - 1] < time; --size) time = times[size - 1];
  return size;
}

std::string print_integer(const tape::Int& integer) {
  return fmt::format("{}{}", integer.is_register ? "i" : "", integer.value);
}

std::string print_tensor(const tape::TensorOperand& tensor) {
  if (!tensor.view) return tape::place_name(tensor.place);
  return fmt::format("{}<{}; {}; {}>", tape::place_name(tensor.place),
                     print_integer(tensor.view->offset), join(tensor.view->sizes, print_integer),
                     join(tensor.view->strides, print_integer));
}

std::string print_operands(const Instruction& instruction) {
  std::vector<std::string> operands;
  for (const tape::TensorOperand& tensor : instruction.tensors)
    operands.push_back(print_tensor(tensor));
  for (const tape::Int& integer : instruction.integers) {
    const bool is_end =
        instruction.opcode == tape::Opcode::kInsert && integer == tape::Int{tape::kListEnd};
    operands.push_back(is_end ? std::string(kEndWord) : print_integer(integer));
  }
  return operands.empty() ? "" : " " + join(operands, std::identity());
}

}  // namespace

Declared Declared::needed_for(const tape::Program& program) {
  return {entries_to_declare(program, Target::kKernel, program.kernels.size()),
          entries_to_declare(program, Target::kMessage, program.messages.size())};
}

std::string print_signature(const tape::Signature& signature, bool has_registers,
                            const Paint& paint) {
  const auto print_port = [&](const tape::Port& port) {
    return paint(kNameColour, print_quoted(port.name)) + ": " +
           paint(kTypeColour, print_type(port.type));
  };
  const auto print_input = [&](const tape::Port& port) {
    return (has_registers ? fmt::format("t{} ", &port - signature.inputs.data()) : "") +
           print_port(port);
  };
  return fmt::format("{}({}) -> ({})", paint(Colour::kBold, print_quoted(signature.name)),
                     join(signature.inputs, print_input), join(signature.outputs, print_port));
}

FunctionListing::FunctionListing(const tape::Program& program, const tape::Function& function,
                                 Declared declared, KernelStyle style)
    : program_(program),
      function_(function),
      declared_(declared),
      style_(style),
      first_writes_(function.registers.size()) {
  for (const Instruction& instruction : function.code) {
    for (const Place& place : instruction.tensor_results) {
      if (place.space == Place::Space::kRegister &&
          place.index >= function.signature.inputs.size() && !first_writes_[place.index]) {
        first_writes_[place.index] = &place;
      }
    }
  }
}

std::string FunctionListing::declaration(std::uint32_t index, bool with_empty_name) const {
  const tape::Register& declared = function_.registers[index];
  const bool has_name = with_empty_name || !declared.name.empty();
  return fmt::format("t{}{}: {}", index,
                     has_name ? " " + style_.paint(kNameColour, print_quoted(declared.name)) : "",
                     style_.paint(kTypeColour, print_register_type(declared)));
}

std::vector<std::string> FunctionListing::registers() const {
  const std::string keyword = style_.paint(kKeywordColour, "register");
  const std::vector<tape::Port>& inputs = function_.signature.inputs;
  std::vector<std::string> lines;
  for (std::uint32_t index = 0; index < function_.registers.size(); ++index) {
    const bool is_input = index < inputs.size();
    if (is_input ? function_.registers[index].name != inputs[index].name : !first_writes_[index])
      lines.push_back(keyword + " " + declaration(index, is_input));
  }
  std::vector<bool> is_written(function_.integer_registers);
  for (const Instruction& instruction : function_.code) {
    for (const std::uint32_t index : instruction.integer_results) is_written[index] = true;
  }
  for (std::size_t index = 0; index < is_written.size(); ++index) {
    if (!is_written[index]) lines.push_back(fmt::format("{} i{}", keyword, index));
  }
  return lines;
}

std::string FunctionListing::target(const Instruction& instruction) const {
  const std::uint32_t index = instruction.target;
  const auto label = [&](std::string_view letter) {
    return " " + style_.paint(kLabelColour, fmt::format("@{}{}", letter, index));
  };
  const auto bold = [&](std::string text) {
    return " " + style_.paint(Colour::kBold, std::move(text));
  };
  switch (layout(instruction.opcode).target) {
    case Target::kNone: return "";
    case Target::kKernel:
      if (index < declared_.kernels) return label("k");
      return bold(std::string(program_.kernels[index].primitive->name));
    case Target::kMessage:
      if (index < declared_.messages) return label("m");
      return " " + style_.paint(kNameColour, print_quoted(program_.messages[index]));
    case Target::kInstruction: return label("");
    case Target::kFunction: return bold(print_quoted(program_.functions[index].signature.name));
    case Target::kImport: return bold(print_quoted(program_.imports[index].name));
  }
  __builtin_unreachable();
}

std::string FunctionListing::instruction(std::size_t offset) const {
  const Instruction& instruction = function_.code[offset];
  std::vector<std::string> results;
  for (const Place& place : instruction.tensor_results) {
    const bool declares =
        place.space == Place::Space::kRegister && first_writes_[place.index] == &place;
    results.push_back(declares ? declaration(place.index, false) : tape::place_name(place));
  }
  for (const std::uint32_t index : instruction.integer_results)
    results.push_back(print_integer({index, true}));

  std::string text = results.empty() ? "" : join(results, std::identity()) + " = ";
  text += style_.paint(Colour::kBrightBlue, std::string(layout(instruction.opcode).name));
  text += target(instruction) + print_operands(instruction);
  if (instruction.opcode != tape::Opcode::kLaunch) return text;
  const Kernel& kernel = program_.kernels[instruction.target];
  if (instruction.target >= declared_.kernels) return text + print_settings(kernel, style_);
  return text + "  " +
         style_.paint(Colour::kFaint, "# " + describe(kernel.primitive->name, kernel.source));
}

}  // namespace spool::assembly
