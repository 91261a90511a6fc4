#include "inspect/debugger/outline.hpp"

namespace spool::debugger {
namespace {

std::vector<std::string> printable_names(const tape::Program& program) {
  const std::vector<std::string> values = vm::tensor_names(program);
  std::set<std::string> names(values.begin(), values.end());
  for (const tape::Stored& constant : program.constants) names.insert(constant.name);
  for (const tape::Function& function : program.functions) {
    for (const tape::Register& each : function.registers) names.insert(each.name);
  }
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace

Outline::Outline(const tape::Program& tape, bool keeps_all)
    : program(tape),
      has_every_value(keeps_all),
      site_names(vm::site_names(tape)),
      tensor_names(printable_names(tape)),
      launches_(tape.functions.size()) {
  for (std::size_t function = 0; function < tape.functions.size(); ++function) {
    for (std::size_t offset = 0; offset < tape.functions[function].code.size(); ++offset) {
      for (const std::string& node : nodes_at(function, offset))
        launches_[function][node].push_back(offset);
    }
  }
}

std::vector<std::string> Outline::nodes_at(std::size_t function, std::size_t offset) const {
  const tape::Instruction& instruction = program.functions[function].code[offset];
  if (instruction.opcode != tape::Opcode::kLaunch) return {};
  return vm::nodes_of(program.kernels[instruction.target]);
}

std::vector<std::string> Outline::nodes_ended_at(std::size_t function, std::size_t offset) const {
  std::vector<std::string> nodes = nodes_at(function, offset);
  std::erase_if(nodes, [&](const std::string& node) {
    return launches_[function].at(node).back() != offset;
  });
  return nodes;
}

std::string Outline::address(std::size_t function, std::size_t offset) const {
  return fmt::format("{}:{}", printable(program.functions[function].signature.name), offset);
}

}  // namespace spool::debugger
