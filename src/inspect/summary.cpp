#include "inspect/summary.hpp"

#include "core/checked.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

std::size_t total_bytes(const std::vector<tape::Stored>& tensors) {
  std::size_t bytes = 0;
  for (const tape::Stored& stored : tensors)
    bytes = saturating_add(bytes, byte_size(stored.dtype(), stored.shape));
  return bytes;
}

}  // namespace

TapeSummary summarize(const Tape& tape) {
  const vm::Module& module = *tape.handle()->module;
  const tape::Program& program = module.program();
  TapeSummary summary{module.file().version(),
                      module.file().bytes().size(),
                      program.constants.size(),
                      total_bytes(program.constants),
                      program.globals.size(),
                      total_bytes(program.globals),
                      {},
                      tape.imports(),
                      program.metadata};
  for (const Signature& signature : tape.functions()) {
    FunctionSummary& function = summary.functions.emplace_back(FunctionSummary{signature, {}});
    for (const tape::Instruction& instruction :
         program.functions[module.find_function(signature.name)].code) {
      if (instruction.opcode != tape::Opcode::kLaunch) continue;
      ++function.launches[std::string(program.kernels[instruction.target].primitive->name)];
    }
  }
  return summary;
}

std::size_t workspace_bytes(const Tape& tape, const std::string& function,
                            const NamedTensors& inputs, const SessionOptions& options) {
  Session session(tape, options);
  session.call(function, inputs);
  return session.handle()->machine.workspace_bytes();
}

}  // namespace spool
