#include "tape/definitions.hpp"

#include <map>
#include <set>

#include "tape/register_set.hpp"

namespace spool::tape {
namespace {

/// Bounds the memory of the analysis, which keeps a bit for each register at each jump target.
constexpr std::size_t kMaxBits = std::size_t{1} << 30;

/// The registers that are surely written: the tensor ones, then the integer ones.
using Written = RegisterSet;

void step(const Function& function, std::size_t at, Written& written, Site& site) {
  const Instruction& instruction = function.code[at];
  const std::size_t first_integer = function.registers.size();
  const auto read = [&](std::size_t bit, char kind, std::size_t index) {
    if (written.has(bit)) return;
    site = {&function, &instruction, bit};
    fail("instruction {} may read {}{} before it is written", at, kind, index);
  };
  for (const auto& [place, view] : instruction.tensors) {
    if (place.space == Place::Space::kRegister) read(place.index, 't', place.index);
  }
  for_each_integer(instruction, [&](const Int& integer) {
    const auto index = static_cast<std::size_t>(integer.value);
    if (integer.is_register) read(first_integer + index, 'i', index);
  });
  for (const Place& place : instruction.tensor_results) {
    if (place.space == Place::Space::kRegister) written.add(place.index);
  }
  for (const std::uint32_t index : instruction.integer_results) written.add(first_integer + index);
}

}  // namespace

void check_definitions(const Function& function, Site& site) {
  const std::size_t registers = function.registers.size() + function.integer_registers;
  const std::set<std::size_t> targets = jump_targets(function);
  if (targets.size() * registers > kMaxBits) fail("it has too many jumps and registers to verify");

  // What is written on entry to a target only shrinks, so a bad read found on the way stays bad.
  std::map<std::size_t, Written> entries;
  std::set<std::size_t> pending;
  const auto arrive = [&](std::size_t at, const Written& written) {
    const auto [entry, is_new] = entries.try_emplace(at, written);
    if (is_new || entry->second.intersect(written)) pending.insert(at);
  };

  Written inputs(registers);
  for (std::size_t i = 0; i < function.signature.inputs.size(); ++i) inputs.add(i);
  arrive(0, inputs);
  while (!pending.empty()) {
    std::size_t at = pending.extract(pending.begin()).value();
    for (Written written = entries.at(at);;) {
      step(function, at, written, site);
      const Layout& operands = layout(function.code[at].opcode);
      if (operands.target == Target::kInstruction) arrive(function.code[at].target, written);
      if (!operands.falls_through) break;
      if (targets.contains(++at)) {
        arrive(at, written);
        break;
      }
    }
  }
}

}  // namespace spool::tape
