#include "devices/cpu/formula.hpp"

#include <bit>

#include "devices/cpu/simd/elements.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {

using simd::Action;
using simd::Instruction;
using Kind = Formula::Source::Kind;

class Formula::Compiler {
 public:
  Compiler(const Engine& engine, const Expression& expression)
      : engine_(engine),
        expression_(expression),
        places_(expression.steps.size()),
        unread_(expression.steps.size()) {
    formula_.kernels_ = &engine.simd.formulas;
    for (const Step& step : expression.steps) {
      for (const std::uint16_t operand : step.used()) ++unread_[operand];
    }
  }

  std::optional<Formula> compile() && {
    for (std::size_t at = 0; at < expression_.steps.size(); ++at) {
      const Step& step = expression_.steps[at];
      if (!(step.used().empty() ? add_leaf(at, step) : add_step(at, step))) return std::nullopt;
      for (std::size_t number = 0; number < expression_.results.size(); ++number) {
        if (expression_.results[number] != at) continue;
        if (step.dtype != DType::kF32) return std::nullopt;
        load(at);
        emit({Action::kStore}, {Kind::kResult, number});
      }
    }
    return std::move(formula_);
  }

 private:
  bool add_leaf(std::size_t at, const Step& step) {
    if (step.dtype != DType::kF32) return false;
    places_[at] = {Kind::kLeaf, at};
    if (step.op == ScalarOp::kConstant)
      places_[at] = {Kind::kConstant, 0, static_cast<float>(step.immediate.real())};
    return step.op == ScalarOp::kConstant || step.op == ScalarOp::kInput;
  }

  bool add_step(std::size_t at, const Step& step) {
    const std::span<const std::uint16_t> operands = step.used();
    const DType from = expression_.operand_dtype(step);
    if (step.dtype != DType::kF32 && step.dtype != DType::kBool) return false;
    const bool is_reversed =
        operands.size() == 2 && operands[1] == current_ && operands[0] != current_;
    load(operands[is_reversed ? 1 : 0]);

    if (step.op == ScalarOp::kSelect && is_zero(places_[operands[2]])) {
      emit({Action::kOperate, ScalarOp::kAnd}, places_[operands[1]]);
    } else if (step.op == ScalarOp::kSelect) {
      emit({Action::kSelect}, places_[operands[1]]);
      emit({Action::kOtherwise}, places_[operands[2]]);
    } else if (step.op == ScalarOp::kCast && from == DType::kBool && step.dtype == DType::kF32) {
      emit({Action::kOperate, ScalarOp::kAnd}, {Kind::kConstant, 0, 1});
    } else if (Instruction::has(step.op) &&
               (from == DType::kBool) == (info(step.op).typing == Typing::kLogic)) {
      emit({Action::kOperate, step.op, is_reversed},
           operands.size() == 2 ? places_[operands[is_reversed ? 0 : 1]] : Source());
    } else if (const auto loop = engine_.simd.elements.find_step(step.op);
               loop != nullptr && operands.size() == 1) {
      emit({.action = Action::kCall, .call = loop}, {});
    } else {
      return false;
    }
    for (const std::uint16_t operand : operands) {
      if (--unread_[operand] == 0 && places_[operand].kind == Kind::kHeld)
        vacant_.push_back(places_[operand].number);
    }
    current_ = at;
    return true;
  }

  static bool is_zero(const Source& source) {
    return source.kind == Kind::kConstant && std::bit_cast<std::uint32_t>(source.constant) == 0;
  }

  /// Puts a step's value in the accumulator, for one of its reads. What was there is held first, if
  /// it has any other.
  void load(std::size_t step) {
    if (current_ && places_[*current_].kind == Kind::kNone &&
        unread_[*current_] > (step == current_ ? 1 : 0)) {
      if (vacant_.empty()) vacant_.push_back(formula_.held_++);
      places_[*current_] = {Kind::kHeld, vacant_.back()};
      vacant_.pop_back();
      emit({Action::kStore}, places_[*current_]);
    }
    if (step != current_) emit({Action::kLoad}, places_[step]);
    current_ = step;
  }

  void emit(Instruction instruction, const Source& source) {
    instruction.is_held = source.kind == Kind::kHeld;
    formula_.code_.push_back(instruction);
    formula_.sources_.push_back(source);
  }

  const Engine& engine_;
  const Expression& expression_;
  Formula formula_;
  std::vector<Source> places_;          ///< Where each step's value is in memory, if it is.
  std::vector<int> unread_;             ///< How many reads of each step are still to come.
  std::vector<std::size_t> vacant_;     ///< Places for held values.
  std::optional<std::size_t> current_;  ///< The step that is in the accumulator.
};

std::optional<Formula> Formula::compile(const Engine& engine, const Expression& expression) {
  return Compiler(engine, expression).compile();
}

Formula::Runner::Runner(const Formula& formula, Action ending) : formula_(formula) {
  thread_local ThreadScratch code;
  thread_local ThreadScratch values;
  code_ = {code.get<Instruction>(std::ssize(formula.code_)), formula.code_.size()};
  float* const held = values.get(static_cast<std::int64_t>(formula.held_) * Instruction::kHeld);
  for (std::size_t at = 0; at < code_.size(); ++at) {
    const Source& source = formula.sources_[at];
    Instruction& instruction = code_[at] = formula.code_[at];
    if (source.kind == Kind::kResult) instruction.action = ending;
    if (source.kind == Kind::kConstant)
      instruction.operand.data = const_cast<float*>(&source.constant);
    if (source.kind == Kind::kHeld)
      instruction.operand.data = held + source.number * Instruction::kHeld;
  }
}

}  // namespace spool::cpu
