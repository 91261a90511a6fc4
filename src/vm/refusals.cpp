#include "vm/refusals.hpp"

#include <set>

#include "core/text.hpp"
#include "devices/gpu/codegen/planning.hpp"
#include "devices/registry.hpp"

namespace spool::vm {
namespace {

/// Those that a launch reads, writes or computes in.
std::set<DType> types_of(const tape::Program& program, const tape::Function& function,
                         const tape::Instruction& launch) {
  std::set<DType> types;
  for (const tape::TensorOperand& operand : launch.tensors)
    types.insert(program.declared(function, operand.place).dtype);
  for (const tape::Place& place : launch.tensor_results)
    types.insert(program.declared(function, place).dtype);
  for (const Attribute& attribute : program.kernels[launch.target].attributes.all()) {
    if (const auto* expression = std::get_if<Expression>(&attribute.data)) {
      for (const Step& step : expression->steps) types.insert(step.dtype);
    }
  }
  return types;
}

}  // namespace

std::vector<std::string> refusals(const tape::Program& program, std::string_view device) {
  const gpu::Abilities* abilities = abilities_of(device);
  if (abilities == nullptr) return {};
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const tape::Function& function : program.functions) {
    for (const tape::Instruction& instruction : function.code) {
      if (instruction.opcode != tape::Opcode::kLaunch) continue;
      const Kernel& kernel = program.kernels[instruction.target];
      for (const DType dtype : types_of(program, function, instruction)) {
        const std::string why = gpu::refusal_of(dtype, *abilities);
        if (why.empty()) continue;
        std::string line = describe(kernel.primitive->name, kernel.source) + ": " + why;
        if (seen.insert(line).second) lines.push_back(std::move(line));
      }
    }
  }
  return lines;
}

void check_runs_on(const tape::Program& program, std::string_view device) {
  if (const std::vector<std::string> lines = refusals(program, device); !lines.empty())
    fail("{} cannot run the tape:\n  {}", quote(device), join(lines, std::identity(), "\n  "));
}

}  // namespace spool::vm
