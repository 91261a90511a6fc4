#include "devices/cpu/working_form.hpp"

#include <algorithm>

#include "devices/cpu/simd/elements.hpp"

namespace spool::cpu {
namespace {

using enum ScalarOp;
using simd::working_dtype;

class Rewriting {
 public:
  /// The operands are steps of the new expression.
  std::uint16_t add(const Step& step) {
    if (step.used().empty()) return result.add(step);
    if (step.op == kCast) return cast(step.operands[0], step.dtype);
    if (step.dtype == DType::kF8E8M0) return result.add(step);  // It has no zero to underflow to.
    Step wide{.op = step.op, .dtype = working_dtype(step.dtype)};
    for (std::size_t i = 0; i < step.used().size(); ++i)
      wide.operands[i] = widened(step.operands[i]);
    return cast(step.op == kPow ? power(wide) : result.add(wide), step.dtype);
  }

  Expression result;

 private:
  DType dtype_of(std::uint16_t value) const { return result.steps[value].dtype; }

  std::uint16_t converted(std::uint16_t value, DType to) {
    const Step& step = result.steps[value];
    if (step.dtype == to) return value;
    if (step.op != kConstant) return result.add({.op = kCast, .dtype = to, .operands = {value}});
    return result.add({.dtype = to, .immediate = convert(step.immediate, step.dtype, to)});
  }

  std::uint16_t widened(std::uint16_t value) {
    return converted(value, working_dtype(dtype_of(value)));
  }

  std::uint16_t cast(std::uint16_t value, DType to) {
    value = widened(value);
    // The way through the working type must not round twice, or move an infinity's end of the
    // range.
    const DType from = dtype_of(value);
    const bool is_exact = is_float(to)
                              ? byte_size(from) <= 2 || (to == DType::kF16 && !is_float(from))
                              : !is_float(from);
    return converted(is_exact ? converted(value, working_dtype(to)) : value, to);
  }

  std::uint16_t power(const Step& step) {
    const Step& exponent = result.steps[step.operands[1]];
    const double count = exponent.op == kConstant ? exponent.immediate.to_double(step.dtype) : 0;
    const std::uint16_t base = step.operands[0];
    const auto times = [&](std::uint16_t a, std::uint16_t b) {
      return result.add({.op = kMul, .dtype = step.dtype, .operands = {a, b}});
    };
    if (count != 2 && count != 3 && count != 4) return result.add(step);
    const std::uint16_t square = times(base, base);
    return count == 2 ? square : times(square, count == 3 ? base : square);
  }
};

}  // namespace

std::optional<Expression> working_form(const Expression& expression) {
  const auto is_ready = [](const Step& step) {
    return step.op != kPow && working_dtype(step.dtype) == step.dtype;
  };
  if (std::ranges::all_of(expression.steps, is_ready)) return std::nullopt;
  Rewriting rewriting;
  std::vector<std::uint16_t> renumbered;
  for (Step step : expression.steps) {
    for (std::size_t i = 0; i < step.used().size(); ++i)
      step.operands[i] = renumbered[step.operands[i]];
    renumbered.push_back(rewriting.add(step));
  }
  for (const std::uint16_t number : expression.results) {
    rewriting.result.results.push_back(renumbered[number]);
  }
  return std::move(rewriting.result);
}

}  // namespace spool::cpu
