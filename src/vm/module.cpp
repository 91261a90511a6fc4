#include "vm/module.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"

namespace spool::vm {
namespace {

using tape::Instruction;
using tape::Opcode;
using tape::Place;

/// Fills in the run, with everything that it writes as an output.
void analyse(LaunchRun& run) {
  std::map<Place, std::size_t> written;
  std::set<Place> read;
  std::set<std::uint32_t> integers;
  std::size_t results = 0;
  for (const Instruction& launch : run.launches) {
    for (const auto& [place, view] : launch.tensors) {
      if (place.space != Place::Space::kConstant && !written.contains(place)) read.insert(place);
    }
    for_each_integer(launch, [&](const tape::Int& integer) {
      if (integer.is_register) integers.insert(static_cast<std::uint32_t>(integer.value));
    });
    for (const Place& place : launch.tensor_results) written[place] = results++;
  }
  for (const Place& place : read) run.inputs.push_back({place, written.contains(place)});
  run.integer_registers.assign(integers.begin(), integers.end());
  for (const auto& [place, result] : written) run.outputs.push_back({place, result});
  std::ranges::sort(run.outputs, {}, &LaunchRun::Output::result);
}

/// For each function, whether it or any that it calls has such an instruction.
std::vector<bool> functions_that_reach(const tape::Program& program,
                                       bool (*is_sought)(const Instruction&)) {
  std::vector<std::vector<std::size_t>> callers(program.functions.size());
  std::vector<std::size_t> pending;
  for (std::size_t function = 0; function < callers.size(); ++function) {
    for (const Instruction& instruction : program.functions[function].code) {
      if (instruction.opcode == Opcode::kCall) callers[instruction.target].push_back(function);
    }
    if (std::ranges::any_of(program.functions[function].code, is_sought))
      pending.push_back(function);
  }
  std::vector<bool> reaches(callers.size());
  while (!pending.empty()) {
    const std::size_t function = pending.back();
    pending.pop_back();
    if (!reaches[function]) std::ranges::copy(callers[function], std::back_inserter(pending));
    reaches[function] = true;
  }
  return reaches;
}

}  // namespace

std::vector<LaunchStep> split(const LaunchRun& run, std::size_t first_id) {
  std::set<Place> needed;
  for (const LaunchRun::Output& output : run.outputs) needed.insert(output.place);
  for (const LaunchRun::Input& input : run.inputs) {
    if (!input.is_last_use) needed.insert(input.place);
  }
  std::vector<LaunchStep> steps(run.launches.size());
  for (std::size_t at = steps.size(); at-- > 0;) {
    LaunchStep& step = steps[at];
    step.run = {run.function, run.launches.subspan(at, 1), first_id + at};
    analyse(step.run);
    const auto note = [&](Place place) {
      if (place.space == Place::Space::kRegister && !needed.contains(place))
        step.released.push_back(place.index);
    };
    for (const LaunchRun::Input& input : step.run.inputs) note(input.place);
    for (const LaunchRun::Output& output : step.run.outputs) note(output.place);
    for (const LaunchRun::Output& output : step.run.outputs) needed.erase(output.place);
    for (LaunchRun::Input& input : step.run.inputs) {
      input.is_last_use = false;
      needed.insert(input.place);
    }
  }
  return steps;
}

Module::Module(SharedBytes bytes) : file_(std::move(bytes)) {
  for (const tape::Function& function : program().functions) {
    find_runs(function);
    find_last_uses(releases_.size());
    has_lists_.push_back(std::ranges::any_of(function.registers, &tape::Register::is_list));
  }
  assigns_globals_ = functions_that_reach(program(), [](const Instruction& instruction) {
    return std::ranges::count(instruction.tensor_results, Place::Space::kGlobal, &Place::space) > 0;
  });
  calls_imports_ = functions_that_reach(program(), [](const Instruction& instruction) {
    return instruction.opcode == Opcode::kCallImport;
  });
}

void Module::find_runs(const tape::Function& function) {
  const std::span<const Instruction> code = function.code;
  const std::set<std::size_t> targets = jump_targets(function);
  std::vector<std::size_t>& ids = run_ids_.emplace_back(code.size());
  for (std::size_t at = 0, end = 1; at < code.size(); at = end++) {
    if (code[at].opcode != Opcode::kLaunch) continue;
    while (code[end].opcode == Opcode::kLaunch && !targets.contains(end)) ++end;
    std::fill(&ids[at], &ids[end], runs_.size());
    runs_.push_back({&function, code.subspan(at, end - at), runs_.size()});
    analyse(runs_.back());
  }
}

void Module::find_last_uses(std::size_t index) {
  const tape::Function& function = program().functions[index];
  tape::Releases after(function.code.size() + 1);
  const auto note_deaths = [&](std::size_t at, const tape::RegisterSet& live) {
    const auto is_dead = [&](Place place) {
      return place.space == Place::Space::kRegister && !live.has(place.index);
    };
    const auto release = [&](Place place) {
      if (is_dead(place)) after[at + 1].push_back(place.index);
    };
    const Instruction& instruction = function.code[at];
    if (instruction.opcode != Opcode::kLaunch) {
      if (!layout(instruction.opcode).falls_through) return;
      for (const tape::TensorOperand& tensor : instruction.tensors) release(tensor.place);
      std::ranges::for_each(instruction.tensor_results, release);
    } else if (LaunchRun& run = runs_[run_ids_[index][at]]; &run.launches.back() == &instruction) {
      std::erase_if(run.outputs, [&](const auto& output) { return is_dead(output.place); });
      for (LaunchRun::Input& input : run.inputs) {
        input.is_last_use = input.is_last_use || is_dead(input.place);
        release(input.place);
      }
    }
  };
  tape::Releases releases = trace_liveness(function, note_deaths).releases;
  for (std::size_t at = 0; at < releases.size(); ++at)
    releases[at].insert(releases[at].end(), after[at].begin(), after[at].end());
  releases_.push_back(std::move(releases));
}

std::vector<const Instruction*> Module::reachable_code(std::size_t function) const {
  std::vector<const Instruction*> code;
  std::vector<std::size_t> reached{function};
  std::set<std::size_t> seen{function};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (const Instruction& instruction : program().functions[reached[next]].code) {
      code.push_back(&instruction);
      if (instruction.opcode == Opcode::kCall && seen.insert(instruction.target).second)
        reached.push_back(instruction.target);
    }
  }
  return code;
}

std::set<std::size_t> Module::imports_of(std::size_t function) const {
  std::set<std::size_t> imports;
  for (const Instruction* instruction : reachable_code(function)) {
    if (instruction->opcode == Opcode::kCallImport) imports.insert(instruction->target);
  }
  return imports;
}

std::size_t Module::find_function(std::string_view name) const {
  const std::vector<tape::Function>& functions = program().functions;
  for (std::size_t index = 0; index < functions.size(); ++index) {
    if (functions[index].exported && functions[index].signature.name == name) return index;
  }
  std::vector<tape::Signature> exported;
  for (const tape::Function& function : functions) {
    if (function.exported) exported.push_back(function.signature);
  }
  fail("the tape has no function {}; it has {}", quote(name), quote_names(exported));
}

}  // namespace spool::vm
