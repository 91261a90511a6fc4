#include "core/expression.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

using enum ScalarOp;

constexpr ScalarOpInfo kScalarOps[] = {
    {kInput, "input", 0, Typing::kLeaf},
    {kConstant, "constant", 0, Typing::kLeaf},
    {kIndex, "index", 0, Typing::kLeaf},
    {kArgument, "argument", 0, Typing::kLeaf},
    {kCast, "cast", 1, Typing::kCast},
    {kNeg, "neg", 1, Typing::kNumber},
    {kAbs, "abs", 1, Typing::kNumber},
    {kRelu, "relu", 1, Typing::kNumber},
    {kFloor, "floor", 1, Typing::kNumber},
    {kSqrt, "sqrt", 1, Typing::kFloat},
    {kRsqrt, "rsqrt", 1, Typing::kFloat},
    {kExp, "exp", 1, Typing::kFloat},
    {kLog, "log", 1, Typing::kFloat},
    {kErf, "erf", 1, Typing::kFloat},
    {kTanh, "tanh", 1, Typing::kFloat},
    {kSigmoid, "sigmoid", 1, Typing::kFloat},
    {kGelu, "gelu", 1, Typing::kFloat},
    {kRound, "round", 1, Typing::kFloat},
    {kSin, "sin", 1, Typing::kFloat},
    {kCos, "cos", 1, Typing::kFloat},
    {kAtan, "atan", 1, Typing::kFloat},
    {kExpm1, "expm1", 1, Typing::kFloat},
    {kLog1p, "log1p", 1, Typing::kFloat},
    {kExp2, "exp2", 1, Typing::kFloat},
    {kLog2, "log2", 1, Typing::kFloat},
    {kLog10, "log10", 1, Typing::kFloat},
    {kErfc, "erfc", 1, Typing::kFloat},
    {kSilu, "silu", 1, Typing::kFloat},
    {kAdd, "add", 2, Typing::kNumber},
    {kSub, "sub", 2, Typing::kNumber},
    {kMul, "mul", 2, Typing::kNumber},
    {kDiv, "div", 2, Typing::kNumber},
    {kRem, "rem", 2, Typing::kNumber},
    {kPow, "pow", 2, Typing::kNumber},
    {kMax, "max", 2, Typing::kNumber},
    {kMin, "min", 2, Typing::kNumber},
    {kCopySign, "copysign", 2, Typing::kFloat},
    {kEqual, "equal", 2, Typing::kCompare},
    {kLess, "less", 2, Typing::kCompare},
    {kLessEqual, "less_equal", 2, Typing::kCompare},
    {kNot, "not", 1, Typing::kLogic},
    {kAnd, "and", 2, Typing::kLogic},
    {kOr, "or", 2, Typing::kLogic},
    {kXor, "xor", 2, Typing::kLogic},
    {kShiftLeft, "shift_left", 2, Typing::kLogic},
    {kShiftRight, "shift_right", 2, Typing::kLogic},
    {kGcd, "gcd", 2, Typing::kLogic},
    {kSelect, "select", 3, Typing::kSelect},
};

static_assert(std::ranges::all_of(kScalarOps, [](const ScalarOpInfo& row) {
  return &row == &kScalarOps[static_cast<std::size_t>(row.op)];
}));

void check_leaf(const Step& step, std::span<const DType> inputs, std::size_t rank,
                std::size_t arguments) {
  if (step.op == kConstant) {
    const Scalar kept = convert(step.immediate, step.dtype, step.dtype);
    const bool is_nan = is_float(step.dtype) && kept.real() != kept.real();
    if (kept != step.immediate && !is_nan) fail("the constant is not a value of {}", step.dtype);
    return;
  }
  const std::size_t available =
      step.op == kInput ? inputs.size() : (step.op == kIndex ? rank : arguments);
  if (step.which() >= available) {
    fail("there is no {} {}; there are {}", info(step.op).name, step.which(), available);
  }
  const DType actual = step.op == kInput ? inputs[step.which()] : DType::kI64;
  if (step.dtype != actual) fail("it reads {} as {}", actual, step.dtype);
}

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kScalarOps[static_cast<std::size_t>(op)]; }

std::span<const ScalarOpInfo> scalar_ops() { return kScalarOps; }

std::optional<ScalarOp> find_scalar_op(std::string_view name) {
  const auto* row = std::ranges::find(kScalarOps, name, &ScalarOpInfo::name);
  return row != std::end(kScalarOps) ? std::optional(row->op) : std::nullopt;
}

DType result_dtype(ScalarOp op, std::span<const DType> operands) {
  const Typing typing = info(op).typing;
  if (typing == Typing::kSelect) {
    if (operands[0] != DType::kBool) fail("the condition must be bool, not {}", operands[0]);
    operands = operands.subspan(1);
  }
  const DType dtype = operands.front();
  if (operands.back() != dtype) {
    fail("the operands must have one element type, not {} and {}", dtype, operands.back());
  }
  if (typing == Typing::kNumber && dtype == DType::kBool) fail("it takes numbers, not bool");
  if (typing == Typing::kFloat && !is_float(dtype)) fail("it takes floats, not {}", dtype);
  if (typing == Typing::kLogic && is_float(dtype)) fail("it takes bool or integers, not {}", dtype);
  return typing == Typing::kCompare ? DType::kBool : dtype;
}

Expression Expression::identity(DType dtype) { return {{{.op = kInput, .dtype = dtype}}, {0}}; }

std::uint16_t Expression::add(Step step) {
  const auto number = static_cast<std::size_t>(std::ranges::find(steps, step) - steps.begin());
  if (number == steps.size()) steps.push_back(std::move(step));
  return static_cast<std::uint16_t>(number);
}

std::uint16_t Expression::add_leaf(ScalarOp op, DType dtype, std::size_t which) {
  return add(
      {.op = op, .dtype = dtype, .immediate = Scalar::from_bits(static_cast<std::int64_t>(which))});
}

void Expression::check(std::span<const DType> inputs, std::size_t rank,
                       std::size_t arguments) const {
  if (steps.size() > kMaxSteps) fail("an expression may have at most {} steps", kMaxSteps);
  for (std::size_t number = 0; number < steps.size(); ++number) {
    const Step& step = steps[number];
    const auto where = [&] { return fmt::format("step {} ({})", number, info(step.op).name); };
    with_context(where, [&] {
      if (info(step.op).typing == Typing::kLeaf) return check_leaf(step, inputs, rank, arguments);
      std::array<DType, 3> operands{};
      for (std::size_t i = 0; i < step.used().size(); ++i) {
        if (step.operands[i] >= number)
          fail("it reads step {}, not an earlier one", step.operands[i]);
        operands[i] = steps[step.operands[i]].dtype;
      }
      if (step.op == kCast) return;
      const DType actual = spool::result_dtype(step.op, {operands.data(), step.used().size()});
      if (step.dtype != actual) fail("it gives {}, not {}", actual, step.dtype);
    });
  }
  if (results.empty() || results.size() > kMaxSteps) {
    fail("an expression must have 1 to {} results", kMaxSteps);
  }
  for (const std::uint16_t result : results) {
    if (result >= steps.size()) fail("the expression returns step {}, which it lacks", result);
  }
}

std::string to_string(const Expression& expression) {
  std::vector<int> readers(expression.steps.size());
  for (const Step& step : expression.steps) {
    for (const std::uint16_t operand : step.used()) ++readers[operand];
  }
  for (const std::uint16_t result : expression.results) ++readers[result];

  std::string definitions;
  std::vector<std::string> texts;
  const auto text_of = [&](std::uint16_t number) { return texts[number]; };
  for (const Step& step : expression.steps) {
    std::string text;
    if (step.op == kInput) {
      text = fmt::format("x{}", step.which());
    } else if (step.op == kConstant) {
      text = to_string(step.immediate, step.dtype);
    } else if (step.used().empty()) {
      text = fmt::format("{}({})", info(step.op).name, step.which());
    } else {
      text = fmt::format("{}({})", step.op == kCast ? to_string(step.dtype) : info(step.op).name,
                         join(step.used(), text_of));
      if (readers[texts.size()] > 1) {
        definitions += fmt::format("s{} = {}; ", texts.size(), text);
        text = fmt::format("s{}", texts.size());
      }
    }
    texts.push_back(std::move(text));
  }
  return fmt::format("{{{}{}}}", definitions, join(expression.results, text_of));
}

}  // namespace spool
