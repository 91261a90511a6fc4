#pragma once

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/formulas.hpp"

namespace spool::cpu {

/// An expression of f32 as code for the accumulator machine, which takes each element from its
/// inputs to its results in one pass.
class Formula {
 public:
  /// What an instruction's operand is.
  struct Source {
    enum class Kind : std::uint8_t { kNone, kConstant, kHeld, kLeaf, kResult };

    Kind kind = Kind::kNone;
    std::size_t number = 0;  ///< Of the step, or of the result.
    float constant = 0;
  };

  /// None if the expression has other types, but for truths that stay inside it.
  static std::optional<Formula> compile(const Engine& engine, const Expression& expression);

  /// The code, ready for one thread to run. A thread may have only one at a time.
  class Runner {
   public:
    /// Results are stored, or with `Action::kAddTo` summed over the rows.
    Runner(const Formula& formula, simd::Action ending);

    /// `leaf(step)` and `result(number)` give each matrix, as an `Instruction::Operand`.
    template <class Leaf, class Result>
    void operator()(std::int64_t rows, std::int64_t columns, Leaf leaf, Result result) const {
      for (std::size_t at = 0; at < code_.size(); ++at) {
        const Source& source = formula_.sources_[at];
        if (source.kind == Source::Kind::kLeaf) code_[at].operand = leaf(source.number);
        if (source.kind == Source::Kind::kResult) code_[at].operand = result(source.number);
      }
      formula_.kernels_->run(code_, rows, columns);
    }

   private:
    const Formula& formula_;
    std::span<simd::Instruction> code_;
  };

 private:
  class Compiler;

  const simd::FormulaKernels* kernels_ = nullptr;
  std::vector<simd::Instruction> code_;
  std::vector<Source> sources_;  ///< One for each instruction.
  std::size_t held_ = 0;         ///< The most values that wait at one time.
};

}  // namespace spool::cpu
