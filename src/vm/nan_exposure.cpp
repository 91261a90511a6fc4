#include "vm/nan_exposure.hpp"

#include <algorithm>
#include <cmath>

#include "primitives/fused.hpp"
#include "primitives/reach.hpp"

namespace spool::vm {
namespace {

using tape::Opcode;
using tape::Place;

bool has_nans(DType dtype) { return is_float(dtype) && std::isnan(Scalar::of(dtype, NAN).real()); }

/// Whether the step may make a number of a NaN that it computes with: pow(NaN, 0) is 1.
bool may_hide(const Step& step) {
  return step.op == ScalarOp::kCast ? !has_nans(step.dtype)
                                    : step.op == ScalarOp::kPow || step.op == ScalarOp::kCopySign;
}

}  // namespace

Exposure::Exposure(const tape::Program& program, const tape::Function& function,
                   const std::vector<std::string>& outputs)
    : registers_(function.registers.size()), hidden_(function.code.size()) {
  for (std::size_t offset = function.code.size(); offset-- > 0;) {
    const tape::Instruction& each = function.code[offset];
    if (each.opcode == Opcode::kLaunch) {
      add_launch(program.kernels[each.target], each, offset);
    } else if (each.opcode != Opcode::kSize) {
      for (std::size_t i = 0; i < each.tensors.size(); ++i) {
        const bool is_unwanted =
            each.opcode == Opcode::kReturn && !outputs.empty() &&
            std::ranges::count(outputs, function.signature.outputs[i].name) == 0;
        if (!is_unwanted) expose(each.tensors[i].place);
      }
    }
  }
}

void Exposure::expose(Place place) {
  if (place.space == Place::Space::kRegister) registers_[place.index] = true;
}

void Exposure::add_launch(const Kernel& kernel, const tape::Instruction& launch,
                          std::size_t offset) {
  const Expression* expression = primitives::expression_of(kernel);
  if (expression == nullptr) {
    if (primitives::only_moves(kernel) &&
        std::ranges::none_of(launch.tensor_results, [&](Place result) { return has(result); }))
      return;
    for (const tape::TensorOperand& input : launch.tensors) expose(input.place);
    return;
  }

  const std::vector<Step>& steps = expression->steps;
  std::vector<bool> exposed(steps.size());
  for (std::size_t i = 0; i < expression->results.size(); ++i) {
    if (kernel.primitive == &primitives::kReduce || has(launch.tensor_results[i]))
      exposed[expression->results[i]] = true;
  }
  // An epilogue's first input is the product, and its others come after the factors.
  const std::size_t factors =
      primitives::has_epilogue(kernel) ? primitives::factor_count(kernel) : 0;
  for (std::size_t i = 0; i < factors; ++i) expose(launch.tensors[i].place);
  for (auto number = static_cast<std::uint16_t>(steps.size()); number-- > 0;) {
    const Step& step = steps[number];
    const Typing typing = info(step.op).typing;
    if (!exposed[number] || typing == Typing::kSelect || typing == Typing::kCompare) continue;
    if (step.op == ScalarOp::kInput)
      expose(launch.tensors[factors > 0 ? factors - 1 + step.which() : step.which()].place);
    for (const std::uint16_t operand : step.used()) {
      exposed[operand] = true;
      if (may_hide(step) && has_nans(steps[operand].dtype) &&
          steps[operand].op != ScalarOp::kConstant)
        hidden_[offset].push_back({operand, number});
    }
  }
  std::ranges::reverse(hidden_[offset]);
}

}  // namespace spool::vm
