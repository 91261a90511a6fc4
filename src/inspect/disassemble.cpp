#include "inspect/disassemble.hpp"

#include "vm/handles.hpp"

namespace spool {
namespace {

using tape::Instruction;
using tape::Place;

std::string print(const tape::Int& integer) {
  return fmt::format("{}{}", integer.is_register ? "i" : "", integer.value);
}

std::string print(const std::vector<tape::Int>& integers) {
  return join(integers, [](const tape::Int& integer) { return print(integer); });
}

std::string print(Place place) {
  return fmt::format("{}{}", "tcg"[static_cast<std::size_t>(place.space)], place.index);
}

/// A view is written t1<offset; sizes; strides>.
std::string print(const tape::TensorOperand& tensor) {
  if (!tensor.view) return print(tensor.place);
  return fmt::format("{}<{}; {}; {}>", print(tensor.place), print(tensor.view->offset),
                     print(tensor.view->sizes), print(tensor.view->strides));
}

std::string print(const tape::Signature& signature) {
  const auto port = [](const tape::Port& each) {
    return fmt::format("{}: {}", quote(each.name), each.type);
  };
  return fmt::format("{}({}) -> ({})", quote(signature.name), join(signature.inputs, port),
                     join(signature.outputs, port));
}

std::string print(const std::vector<tape::Stored>& tensors, Place::Space space,
                  std::string_view keyword) {
  constexpr std::int64_t kElementsShown = 8;
  std::string text;
  for (std::uint32_t index = 0; index < tensors.size(); ++index) {
    const tape::Stored& stored = tensors[index];
    text += fmt::format("{} {} {}: {}{}", keyword, print(Place{space, index}), quote(stored.name),
                        stored.dtype(), stored.shape);
    if (stored.elements.count() <= kElementsShown) {
      text += stored.is_splat() ? " = splat" : " =";
      for (std::int64_t i = 0; i < stored.elements.count(); ++i) {
        text += " " + to_string(load(stored.dtype(), stored.elements.bytes(), i), stored.dtype());
      }
    }
    text += "\n";
  }
  return text;
}

std::string print_target(const tape::Program& program, const Instruction& instruction) {
  const std::uint32_t target = instruction.target;
  switch (layout(instruction.opcode).target) {
    case tape::Target::kNone: return "";
    case tape::Target::kKernel: return fmt::format(" {}", program.kernels[target].primitive->name);
    case tape::Target::kMessage: return " " + quote(program.messages[target]);
    case tape::Target::kInstruction: return fmt::format(" @{}", target);
    case tape::Target::kFunction: return " " + quote(program.functions[target].signature.name);
    case tape::Target::kImport: return " " + quote(program.imports[target].name);
  }
  __builtin_unreachable();
}

std::string print(const tape::Program& program, const Instruction& instruction) {
  std::vector<std::string> results;
  for (const Place& place : instruction.tensor_results) results.push_back(print(place));
  for (const std::uint32_t index : instruction.integer_results) {
    results.push_back(print(tape::Int{index, true}));
  }
  std::vector<std::string> operands;
  for (const tape::TensorOperand& tensor : instruction.tensors) operands.push_back(print(tensor));
  for (const tape::Int& integer : instruction.integers) operands.push_back(print(integer));

  std::string text =
      fmt::format("{}{}{}{}{}{}", join(results, std::identity()), results.empty() ? "" : " = ",
                  layout(instruction.opcode).name, print_target(program, instruction),
                  operands.empty() ? "" : " ", join(operands, std::identity()));
  if (instruction.opcode == tape::Opcode::kLaunch) {
    const Kernel& kernel = program.kernels[instruction.target];
    text += to_string(kernel.attributes);
    if (!kernel.source.empty()) text += "  # " + printable(kernel.source);
  }
  return text;
}

}  // namespace

std::string disassemble(const Tape& tape) {
  const tape::File& file = tape.handle()->module->file();
  const tape::Program& program = file.program();
  std::string text = fmt::format("tape {}\n", file.version());
  for (const auto& [key, value] : program.metadata) {
    text += fmt::format("metadata {} {}\n", quote(key), quote(value));
  }
  text += print(program.constants, Place::Space::kConstant, "constant");
  text += print(program.globals, Place::Space::kGlobal, "global");
  for (const tape::Signature& import : program.imports) text += "import " + print(import) + "\n";
  for (const tape::Function& function : program.functions) {
    text += fmt::format("\n{}function {}\n", function.exported ? "" : "private ",
                        print(function.signature));
    for (std::size_t at = 0; at < function.code.size(); ++at) {
      text += fmt::format("{:5}  {}\n", at, print(program, function.code[at]));
    }
  }
  return text;
}

}  // namespace spool
