#include "devices/cpu/epilogue.hpp"

#include <cmath>

#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

bool can_overwrite(const Expression& whole, DType product) {
  return whole.results.size() == 1 && byte_size(whole.result_dtype(0)) == byte_size(product);
}

/// The one step that reads `value`, unless it is also a result or is read twice.
std::optional<std::uint16_t> sole_reader(const Expression& expression, std::uint16_t value) {
  std::optional<std::uint16_t> reader;
  std::ptrdiff_t reads = std::ranges::count(expression.results, value);
  for (std::size_t at = 0; at < expression.steps.size(); ++at) {
    const std::ptrdiff_t here = std::ranges::count(expression.steps[at].used(), value);
    if (here > 0) reader = static_cast<std::uint16_t>(at);
    reads += here;
  }
  return reads == 1 ? reader : std::nullopt;
}

/// What is left of an expression once step `done` has been stored in the place of input 0.
Expression after(Expression expression, std::uint16_t done) {
  expression.steps[done] = {.op = ScalarOp::kInput};
  std::vector<bool> needed(expression.steps.size());
  needed[expression.results[0]] = true;
  for (std::size_t at = needed.size(); at-- > 0;) {
    for (const std::uint16_t operand : expression.steps[at].used())
      needed[operand] = needed[operand] || needed[at];
  }
  Expression rest;
  std::vector<std::uint16_t> renumbered(needed.size());
  for (std::size_t at = 0; at < needed.size(); ++at) {
    Step& step = expression.steps[at];
    for (std::size_t i = 0; i < step.used().size(); ++i)
      step.operands[i] = renumbered[step.operands[i]];
    if (needed[at]) renumbered[at] = rest.add(step);
  }
  rest.results = {renumbered[expression.results[0]]};
  return rest;
}

}  // namespace

std::optional<Epilogue> Epilogue::plan(const Planning& p, std::size_t operands) {
  Epilogue epilogue;
  epilogue.operands_ = operands;
  if (!p.attributes().has("epilogue")) return epilogue;
  Expression whole = p.attributes().expression("epilogue");
  if (!can_overwrite(whole, DType::kF32)) return std::nullopt;

  const Step product{.op = ScalarOp::kInput};
  if (whole.steps[0] == product && std::ranges::count(whole.steps, product) == 1) {
    std::uint16_t value = 0;
    while (const std::optional<std::uint16_t> next = sole_reader(whole, value)) {
      const Step& step = whole.steps[*next];
      const Step* other = step.used().size() == 2
                              ? &whole.steps[step.operands[step.operands[0] == value ? 1 : 0]]
                              : nullptr;
      if (!epilogue.absorb(p, step, other)) break;
      value = *next;
    }
    if (value == whole.results[0]) return epilogue;
    whole = after(whole, value);
  }
  epilogue.plan_rest(p, whole);
  return epilogue;
}

std::optional<Epilogue> Epilogue::plan_after(const Planning& p, DType product,
                                             std::size_t operands) {
  Epilogue epilogue;
  epilogue.operands_ = operands;
  if (!p.attributes().has("epilogue")) return epilogue;
  const Expression& whole = p.attributes().expression("epilogue");
  if (!can_overwrite(whole, product)) return std::nullopt;
  epilogue.plan_rest(p, whole);
  return epilogue;
}

void Epilogue::plan_rest(const Planning& p, const Expression& rest) {
  const Shape& shape = p.result().shape;
  std::vector<View> inputs = broadcast_inputs(p, operands_, shape);
  stride_ = p.row_stride();
  inputs.insert(inputs.begin(), View{0, shape, View::dense(with_last(shape, stride_)).strides});
  View layout = View::dense(shape);
  layout.strides.back() = 0;  // So that the last axis merges with no other.
  rest_.emplace(p.engine, rest, inputs, Ints{}, layout);
  width_ = shape.back();
}

bool Epilogue::absorb(const Planning& p, const Step& step, const Step* other) {
  const bool is_clamped = low_ || high_;
  if (step.op == ScalarOp::kRelu && !is_clamped) {
    low_ = 0;
    return true;
  }
  if (other == nullptr) return false;
  if (other->op == ScalarOp::kConstant && !std::isnan(other->immediate.real())) {
    const auto bound = static_cast<float>(other->immediate.real());
    if (step.op == ScalarOp::kMax && !is_clamped) return (low_ = bound).has_value();
    if (step.op == ScalarOp::kMin && !high_) return (high_ = bound).has_value();
  }
  if (step.op != ScalarOp::kAdd || other->op != ScalarOp::kInput || is_clamped || residual_)
    return false;

  const std::size_t input = other->which() - 1 + operands_;
  const View view = p.view(input);
  const Shape& shape = p.result().shape;
  if (!view.is_dense()) return false;
  if (!bias_ && view.rank() > 0 && view.count() == shape.back() &&
      view.sizes.back() == shape.back()) {
    bias_ = input;
    return true;
  }
  if (view.count() == element_count(shape) && p.row_stride() == shape.back()) residual_ = input;
  return residual_.has_value();
}

simd::Finish Epilogue::finish(const Buffers& buffers) const {
  simd::Finish finish;
  if (bias_) finish.bias = buffers.input(*bias_);
  if (residual_) finish.residual = buffers.input(*residual_);
  finish.low = low_.value_or(finish.low);
  finish.high = high_.value_or(finish.high);
  return finish;
}

void Epilogue::run_rest(const Buffers& buffers, const Tile& area) const {
  if (!rest_) return;
  thread_local ThreadScratch scratch;
  const std::span<const void*> inputs(scratch.get<const void*>(std::ssize(buffers.inputs)),
                                      buffers.inputs.size() - operands_ + 1);
  inputs[0] = buffers.results[0];
  std::ranges::copy(buffers.inputs.subspan(operands_), inputs.begin() + 1);
  TileProgram::Runner runner(*rest_, inputs);
  if (width_ > 1) return runner.store(area, buffers.results, stride_);

  // A last axis of size 1 has vanished from the program, whose rows and columns are then ours.
  const std::int64_t columns = rest_->columns();
  for (std::int64_t at = area.rows.begin; at < area.rows.end; at += columns - at % columns) {
    const Range part{at % columns, std::min(columns, at % columns + area.rows.end - at)};
    runner.store({{at / columns, at / columns + 1}, part}, buffers.results);
  }
}

}  // namespace spool::cpu
