#include "vm/liveness.hpp"

#include <algorithm>

namespace spool::vm {
namespace {

using tape::Instruction;
using tape::Place;
using tape::RegisterSet;

/// Of jumps times registers. Each sweep handles that many bits.
constexpr std::size_t kMaxBits = std::size_t{1} << 28;
/// Nested loops take one each.
constexpr int kMaxSweeps = 256;

bool may_leave(const Instruction& instruction) {
  const tape::Layout& operands = layout(instruction.opcode);
  return operands.target == tape::Target::kInstruction || !operands.falls_through;
}

}  // namespace

Releases trace_liveness(const tape::Function& function,
                        const std::function<void(std::size_t, const RegisterSet&)>& visit) {
  const std::size_t registers = function.registers.size();
  const auto jumps = static_cast<std::size_t>(std::ranges::count_if(function.code, may_leave));
  if (jumps * registers > kMaxBits) fail("a function has too many jumps and registers to analyse");
  std::map<std::size_t, RegisterSet> entries;  // What is live at each target.
  for (const std::size_t target : jump_targets(function)) entries.emplace(target, registers);
  Releases releases(function.code.size());

  const auto sweep = [&](bool is_last) {
    bool changed = false;
    RegisterSet live(registers);
    for (std::size_t at = function.code.size(); at-- > 0;) {
      const Instruction& instruction = function.code[at];
      const tape::Layout& operands = layout(instruction.opcode);
      if (!operands.falls_through) live = RegisterSet(registers);
      if (operands.target == tape::Target::kInstruction) {
        const RegisterSet& there = entries.at(instruction.target);
        if (is_last && operands.falls_through) {
          there.list_without(live, releases[at + 1]);
          live.list_without(there, releases[instruction.target]);
        }
        live.unite(there);
      }
      if (is_last) visit(at, live);
      for (const Place& place : instruction.tensor_results) {
        if (place.space == Place::Space::kRegister) live.remove(place.index);
      }
      for (const auto& [place, view] : instruction.tensors) {
        if (place.space == Place::Space::kRegister) live.add(place.index);
      }
      if (const auto entry = entries.find(at); entry != entries.end())
        changed |= entry->second.unite(live);
    }
    return changed;
  };
  for (int sweeps = 0; !entries.empty() && sweep(false); ++sweeps) {
    if (sweeps == kMaxSweeps) fail("a function's loops are nested too deep to analyse");
  }
  sweep(true);
  return releases;
}

}  // namespace spool::vm
