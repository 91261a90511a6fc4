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

}  // namespace

Module::Module(SharedBytes bytes) : file_(std::move(bytes)) {
  for (const tape::Function& function : program().functions) {
    find_runs(function);
    has_lists_.push_back(std::ranges::any_of(function.registers, &tape::Register::is_list));
  }
  find_assignments();
}

void Module::find_runs(const tape::Function& function) {
  const std::span<const Instruction> code = function.code;
  const std::set<std::size_t> targets = jump_targets(function);
  const std::size_t first_run = runs_.size();
  std::vector<std::size_t>& ids = run_ids_.emplace_back(code.size());
  // The registers that something reads without having written them in the same run.
  std::set<Place> escaping;

  for (std::size_t at = 0, end = 1; at < code.size(); at = end++) {
    if (code[at].opcode != Opcode::kLaunch) {
      for (const tape::TensorOperand& tensor : code[at].tensors) escaping.insert(tensor.place);
      continue;
    }
    while (code[end].opcode == Opcode::kLaunch && !targets.contains(end)) ++end;
    ids[at] = runs_.size();
    runs_.push_back({&function, code.subspan(at, end - at), runs_.size()});
    analyse(runs_.back());
    for (const LaunchRun::Input& input : runs_.back().inputs) escaping.insert(input.place);
  }
  for (LaunchRun& run : std::span(runs_).subspan(first_run)) {
    std::erase_if(run.outputs, [&](const LaunchRun::Output& output) {
      return output.place.space == Place::Space::kRegister && !escaping.contains(output.place);
    });
  }
}

void Module::find_assignments() {
  const std::vector<tape::Function>& functions = program().functions;
  std::vector<std::vector<std::size_t>> callers(functions.size());
  std::vector<std::size_t> pending;
  for (std::size_t function = 0; function < functions.size(); ++function) {
    for (const Instruction& instruction : functions[function].code) {
      if (instruction.opcode == Opcode::kCall) callers[instruction.target].push_back(function);
      if (std::ranges::count(instruction.tensor_results, Place::Space::kGlobal, &Place::space) >
          0) {
        pending.push_back(function);
      }
    }
  }
  assigns_globals_.resize(functions.size());
  while (!pending.empty()) {
    const std::size_t function = pending.back();
    pending.pop_back();
    if (assigns_globals_[function]) continue;
    assigns_globals_[function] = true;
    pending.insert(pending.end(), callers[function].begin(), callers[function].end());
  }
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
