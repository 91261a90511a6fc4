#include "inspect/check/rounding.hpp"

#include <algorithm>
#include <utility>

#include "graph/rewrite.hpp"
#include "inspect/check/comparison.hpp"

namespace spool::check {
namespace {

/// The tolerance for the coarsest of the types that it has been shown, and of f32.
class Coarsest {
 public:
  double tolerance() const { return tolerance_; }

  void add(const Node& node) {
    const auto is_float_value = [](const Value& value) { return is_float(value.dtype()); };
    if (node.is_constant || std::ranges::none_of(node.inputs, is_float_value)) return;
    for (const Type& type : node.types) add(type.dtype);
  }

  void add(const tape::Program& program, const tape::Function& function,
           const tape::Instruction& instruction, tape::Place result) {
    const auto is_float_operand = [&](const tape::TensorOperand& each) {
      return is_float(program.declared(function, each.place).dtype);
    };
    if (std::ranges::any_of(instruction.tensors, is_float_operand))
      add(program.declared(function, result).dtype);
  }

  /// All that the function and those that it calls compute.
  void add_whole(const tape::Program& program, std::uint32_t index) {
    for (std::vector<std::uint32_t> pending{index}; !pending.empty();) {
      const tape::Function& function = program.functions[pending.back()];
      pending.pop_back();
      if (!whole_.insert(&function).second) continue;
      for (const tape::Instruction& each : function.code) {
        for (const tape::Place result : each.tensor_results) add(program, function, each, result);
        if (each.opcode == tape::Opcode::kCall) pending.push_back(each.target);
      }
    }
  }

 private:
  static double tolerance_of(DType dtype) {
    return byte_size(dtype) == 1 ? kQuantizedTolerance : 10 * relative_tolerance(dtype);
  }

  void add(DType dtype) {
    if (dtype != DType::kBool) tolerance_ = std::max(tolerance_, tolerance_of(dtype));
  }

  double tolerance_ = tolerance_of(DType::kF32);
  std::set<const tape::Function*> whole_;
};

}  // namespace

double tolerance_for(const Value& value) {
  Coarsest coarsest;
  for (const Node* node : in_order(Values{value})) {
    coarsest.add(*node);
    for (const Graph& body : node->bodies) {
      for (const Node* inner : in_order_throughout(body)) coarsest.add(*inner);
    }
  }
  return coarsest.tolerance();
}

double tolerance_for(const tape::Program& program, const tape::Function& function,
                     std::size_t output) {
  // Every instruction that writes a place counts, so the jumps need not be followed.
  std::map<tape::Place, std::vector<const tape::Instruction*>> writers;
  std::vector<tape::Place> pending;
  for (const tape::Instruction& each : function.code) {
    for (const tape::Place result : each.tensor_results) writers[result].push_back(&each);
    if (each.opcode == tape::Opcode::kReturn) pending.push_back(each.tensors[output].place);
  }
  Coarsest coarsest;
  while (!pending.empty()) {
    const tape::Place place = pending.back();
    pending.pop_back();
    for (const tape::Instruction* writer : std::exchange(writers[place], {})) {
      coarsest.add(program, function, *writer, place);
      if (writer->opcode == tape::Opcode::kCall) coarsest.add_whole(program, writer->target);
      for (const tape::TensorOperand& operand : writer->tensors) pending.push_back(operand.place);
    }
  }
  return coarsest.tolerance();
}

}  // namespace spool::check
