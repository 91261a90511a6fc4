#include <algorithm>

#include "core/text.hpp"
#include "inspect/assembly/expressions.hpp"
#include "inspect/assembly/numbers.hpp"

namespace spool::assembly {
namespace {

/// Checks all that does not depend on a launch.
void check_alone(Expression expression) {
  for (Step& step : expression.steps) {
    if (step.op == ScalarOp::kInput)
      step = {.dtype = step.dtype, .immediate = Scalar::of(step.dtype, 1)};
  }
  expression.check({}, SIZE_MAX, SIZE_MAX);
}

class ExpressionPrinter {
 public:
  ExpressionPrinter(const Expression& expression, const KernelStyle& style, Sources& sources)
      : expression_(expression),
        steps_(expression.steps),
        style_(style),
        sources_(sources),
        is_named_(steps_.size()) {
    name_what_is_not_a_tree();
    if (!style.is_exact) return;
    for (const std::uint16_t result : expression.results) name_what_is_out_of_order(result);
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      if (is_named_[number]) name_what_is_out_of_order(number);
    }
  }

  std::string print() {
    std::string text = "{";
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      if (is_named_[number])
        text += fmt::format("s{} = {}; ", number, define(steps_[number], false));
    }
    text += join(expression_.results, [&](std::size_t result) { return mention(result, false); });
    return text + "}";
  }

 private:
  /// Equal leaves are one step unless they are named, and an operator is a step for each mention.
  void name_what_is_not_a_tree() {
    std::vector<std::size_t> readers(steps_.size());
    for (const Step& step : steps_) {
      for (const std::uint16_t operand : step.used()) ++readers[operand];
    }
    for (const std::uint16_t result : expression_.results) ++readers[result];
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      const Step& step = steps_[number];
      const auto earlier = std::span(steps_).first(number);
      is_named_[number] =
          readers[number] == 0 ||
          (step.used().empty() ? std::ranges::count(earlier, step) > 0 : readers[number] > 1);
    }
  }

  /// Walks as the reader will. What that would reach too late needs its number.
  void name_what_is_out_of_order(std::size_t number) {
    if (number < placed_) return;
    for (const std::uint16_t operand : steps_[number].used()) name_what_is_out_of_order(operand);
    while (placed_ < number) is_named_[placed_++] = true;
    ++placed_;
  }

  std::string mention(std::size_t number, bool type_is_clear) {
    return is_named_[number] ? fmt::format("s{}", number) : define(steps_[number], type_is_clear);
  }

  std::string define(const Step& step, bool type_is_clear) {
    const auto typed = [&](bool is_needed) {
      return is_needed ? style_.paint(Colour::kCyan, fmt::format(":{}", step.dtype)) : "";
    };
    std::string text;
    if (step.op == ScalarOp::kInput) {
      text = fmt::format("x{}", step.which()) + typed(style_.stands_alone);
    } else if (step.op == ScalarOp::kConstant) {
      text = print_scalar(step.immediate, step.dtype) +
             typed(!type_is_clear && step.dtype != DType::kBool);
    } else {
      text = fmt::format("{}({})",
                         step.op == ScalarOp::kCast ? to_string(step.dtype) : info(step.op).name,
                         step.used().empty() ? std::to_string(step.which()) : operands(step));
    }
    return text + mark(step);
  }

  std::string operands(const Step& step) {
    const std::size_t first = first_peer(step.op);
    const bool has_type = std::ranges::any_of(step.used().subspan(first), [&](std::size_t peer) {
      return is_named_[peer] || steps_[peer].op != ScalarOp::kConstant;
    });
    return join(step.used(), [&](std::size_t operand) { return mention(operand, has_type); });
  }

  std::string mark(const Step& step) {
    if (step.used().empty() ? step.source.empty() : step.source == sources_[0]) return "";
    if (step.source.empty()) return style_.paint(Colour::kFaint, "@0");
    if (std::ranges::count(sources_, step.source) == 0) sources_.push_back(step.source);
    const auto index = std::ranges::find(sources_, step.source) - sources_.begin();
    return style_.paint(Colour::kFaint, fmt::format("@{}", index + 1));
  }

  const Expression& expression_;
  const std::vector<Step>& steps_;
  const KernelStyle& style_;
  Sources& sources_;
  std::vector<bool> is_named_;
  std::size_t placed_ = 0;
};

}  // namespace

std::string print_expression(const Expression& expression, const KernelStyle& style,
                             Sources& sources) {
  check_alone(expression);
  return ExpressionPrinter(expression, style, sources).print();
}

}  // namespace spool::assembly
