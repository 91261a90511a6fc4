#include "tape/definitions.hpp"

#include <set>

#include "tape/liveness.hpp"

namespace spool::tape {
namespace {

/// An instruction that reads a register which is live at the entry, on a path that has not written
/// it.
std::size_t early_read(const Function& function, std::size_t wanted) {
  std::vector<bool> is_reached(function.code.size());
  for (std::set<std::size_t> pending{0};;) {
    const std::size_t at = pending.extract(pending.begin()).value();
    const Instruction& instruction = function.code[at];
    is_reached[at] = true;
    bool is_met = false;
    const auto meet = [&](std::size_t each) { is_met |= each == wanted; };
    for_each_read(function, instruction, meet);
    if (is_met) return at;
    for_each_written(function, instruction, meet);
    if (is_met) continue;
    const Layout& operands = layout(instruction.opcode);
    if (operands.target == Target::kInstruction && !is_reached[instruction.target])
      pending.insert(instruction.target);
    if (operands.falls_through && !is_reached[at + 1]) pending.insert(at + 1);
  }
}

}  // namespace

void check_definitions(const Function& function, Site& site) {
  const std::size_t tensors = function.registers.size();
  for (const std::size_t live : trace_liveness(function).at_entry.without({})) {
    if (live < function.signature.inputs.size()) continue;
    const std::size_t at = early_read(function, live);
    site = {&function, &function.code[at], live};
    fail("instruction {} may read {}{} before it is written", at, live < tensors ? 't' : 'i',
         live < tensors ? live : live - tensors);
  }
}

}  // namespace spool::tape
