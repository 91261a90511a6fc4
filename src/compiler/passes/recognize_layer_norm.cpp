#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/normalization.hpp"
#include "ops/reduce.hpp"

namespace spool::passes {
namespace {

using enum ScalarOp;
using namespace patterns;  // NOLINT(google-build-using-namespace)

/// x, if the value is its mean over the last axis.
Value row_mean_input(const Value& value) {
  const Value quotient = uncast(value);  // The mean of narrow floats is taken in f32.
  const Value total = operand(quotient, kDiv);
  if (!total || !total.node().is(ops::kReduce) || total.node().attributes.text("fold") != "sum")
    return {};
  const Value& summed = total.node().inputs[total.index()];
  const Value x = quotient == value ? summed : uncast(summed);
  if (x.dtype() != value.dtype() || x.rank() == 0 || !x.size(-1).is_constant()) return {};
  Sizes kept = x.sizes();
  kept.back() = 1;
  const auto count = static_cast<double>(x.size(-1).value());
  return value.sizes() == kept && ops::is_filled_with(operand(quotient, kDiv, 1), count) ? x
                                                                                         : Value();
}

/// (x - mean) / sqrt(variance + epsilon), as a layer norm that neither scales nor shifts.
Value plain_layer_norm(const Value& value) {
  const Value centred = operand(value, kDiv);
  const Value x = operand(centred, kSub);
  if (!x || row_mean_input(operand(centred, kSub, 1)) != x || x.sizes() != value.sizes()) return {};
  const Value under_root = operand(operand(value, kDiv, 1), kSqrt);
  return either_order(under_root, kAdd, [&](const Value& variance, const Value& epsilon) {
    const Value square = row_mean_input(variance);
    if (!ops::filling(epsilon) || operand(square, kMul) != centred ||
        operand(square, kMul, 1) != centred) {
      return Value();
    }
    const Type row = Type::with_sizes(x.dtype(), {x.size(-1)});
    return layer_norm(x, full(row, 1), full(row, 0), ops::filling(epsilon)->real());
  });
}

/// Takes a scale or a bias into a layer norm that has none yet.
Value absorb(const Value& value, ScalarOp op) {
  return either_order(value, op, [&](const Value& normal, const Value& row) {
    if (!normal.node().is(ops::kLayerNorm) || row.sizes() != Sizes{normal.size(-1)}) return Value();
    Values inputs = normal.node().inputs;
    if (!ops::is_filled_with(inputs[2], 0) || (op == kMul && !ops::is_filled_with(inputs[1], 1))) {
      return Value();
    }
    inputs[op == kMul ? 1 : 2] = row;
    return remake(normal.node(), inputs);
  });
}

}  // namespace

Graph recognize_layer_norm(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (node.op->scalar == kDiv) return plain_layer_norm(node.result());
    if (node.op->scalar == kMul || node.op->scalar == kAdd)
      return absorb(node.result(), *node.op->scalar);
    return {};
  });
}

}  // namespace spool::passes
