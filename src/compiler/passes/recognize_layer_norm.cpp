#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/normalization.hpp"
#include "ops/reduce.hpp"

namespace spool::passes {
namespace {

using namespace patterns;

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

const Op kRmsNorm{.name = "rms_norm", .primitive = &primitives::kNormalize};

/// What is under the root, if `value` is x over a square root that only it needs.
Value under_root(const Value& value, const Value& x, const Readers& readers) {
  const std::size_t other = value.node().inputs[0] == x ? 1 : 0;
  const Value& factor = value.node().inputs[other];
  if (!readers.is_sole(factor)) return {};  // A gradient would compute it again.
  if (ops::is(value, kDiv)) return other == 1 ? operand(factor, kSqrt) : Value();
  if (ops::is(factor, kRsqrt)) return operand(factor, kRsqrt);
  const bool is_inverse = ops::is(factor, kDiv) && ops::is_filled_with(operand(factor, kDiv), 1);
  return is_inverse ? operand(operand(factor, kDiv, 1), kSqrt) : Value();
}

/// x / sqrt(mean(x * x) + epsilon), as an RMS norm that does not scale.
Value plain_rms_norm(const Value& value, const Value& x, const Readers& readers,
                     const Rewriter& now) {
  constexpr std::int64_t kShortestRow = 16;  // Shorter ones are better off many to a tile.
  const Value sum = under_root(value, x, readers);
  return either_order(sum, kAdd, [&](const Value& mean, const Value& epsilon) {
    const Value square = row_mean_input(mean);
    if (!ops::filling(epsilon) || operand(square, kMul) != x || operand(square, kMul, 1) != x ||
        x.sizes() != value.sizes() || sum.sizes() != mean.sizes() ||
        x.size(-1).value() < kShortestRow) {
      return Value();
    }
    return make(kRmsNorm, {now[x], full(Type::with_sizes(x.dtype(), {x.size(-1)}), 1)},
                {{"epsilon", ops::filling(epsilon)->real()}});
  });
}

}  // namespace

Graph recognize_rms_norm(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    const std::optional<ScalarOp> op = old.op->scalar;
    if ((op != kMul && op != kDiv) || old.types[0].dtype != DType::kF32) return {};
    return either_order(old.result(), *op, [&](const Value& x, const Value& other) {
      const Value normal = now[x];
      const bool is_scale = op == kMul && normal.node().is(kRmsNorm) && readers.is_sole(x) &&
                            ops::is_filled_with(normal.node().inputs[1], 1) &&
                            other.sizes() == Sizes{x.size(-1)};
      return is_scale ? remake(normal.node(), {normal.node().inputs[0], now[other]})
                      : plain_rms_norm(old.result(), x, readers, now);
    });
  });
}

Graph recognize_layer_norm(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (node.op->scalar == kDiv) return plain_layer_norm(node.result());
    if (node.op->scalar == kMul || node.op->scalar == kAdd)
      return absorb(node.result(), *node.op->scalar);
    return {};
  });
}

}  // namespace spool::passes
