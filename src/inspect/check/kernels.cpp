#include "inspect/check/kernels.hpp"

#include "vm/names.hpp"

namespace spool::check {
namespace {

std::vector<TensorRef> references_to(const NamedTensors& tensors) {
  std::vector<TensorRef> all;
  for (const auto& [name, tensor] : tensors)
    all.push_back({tensor.dtype(), View::dense(tensor.shape()), tensor.bytes()});
  return all;
}

/// What the launch should give for these operands, in tensors like its `results`.
NamedTensors by_reference(const vm::Moment& now, const NamedTensors& operands,
                          NamedTensors results) {
  for (auto& [name, tensor] : results) tensor = Tensor::zeros(tensor.dtype(), tensor.shape());
  const auto is_empty = [](const NamedTensor& each) { return each.tensor.count() == 0; };
  if (std::ranges::all_of(results, is_empty)) return results;
  Ints arguments;
  for (const tape::Int& each : now.instruction().integers) arguments.push_back(now.frame()[each]);
  const Kernel& kernel = *now.kernel();
  kernel.primitive->reference(
      {kernel.attributes, references_to(operands), arguments, references_to(results)});
  return results;
}

}  // namespace

void KernelCheck::after(const vm::Moment& now) {
  if (finding_ || now.kernel() == nullptr) return;
  reached_.insert(now.kernel());
  const NamedTensors operands = now.inputs();
  const NamedTensors actual = now.results();
  const NamedTensors expected = by_reference(now, operands, actual);
  for (std::size_t i = 0; i < actual.size() && !finding_; ++i) {
    const auto recompute = [&](const Jitter& jitter) {
      NamedTensors moved = operands;
      for (NamedTensor& operand : moved) operand.tensor = jitter(operand.tensor);
      return by_reference(now, moved, actual)[i].tensor;
    };
    const Comparison comparison =
        compare(actual[i].tensor, expected[i].tensor, tolerance_, recompute);
    stage_.add(comparison);
    if (comparison.agrees()) continue;

    finding_ = {.value = actual[i].name,
                .expected = expected[i].tensor,
                .actual = actual[i].tensor.clone(),
                .comparison = comparison,
                .operation = std::string(now.kernel()->primitive->name),
                .nodes = vm::nodes_of(*now.kernel()),
                .operands = operands,
                .offset = now.offset()};
    for (NamedTensor& operand : finding_->operands) operand.tensor = operand.tensor.clone();
  }
}

std::vector<std::string> KernelCheck::unreached(const tape::Program& program,
                                                const tape::Function& function) const {
  std::set<std::string> seen{""};
  for (const Kernel* kernel : reached_) {
    for (std::string& node : vm::nodes_of(*kernel)) seen.insert(std::move(node));
  }
  std::vector<std::string> nodes;
  for (const tape::Instruction& instruction : function.code) {
    if (instruction.opcode != tape::Opcode::kLaunch) continue;
    for (std::string& node : vm::nodes_of(program.kernels[instruction.target])) {
      if (seen.insert(node).second) nodes.push_back(std::move(node));
    }
  }
  return nodes;
}

}  // namespace spool::check
