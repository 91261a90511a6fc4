#include "compiler/originals.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// A simpler value that is exactly the same, or none. Only a cube may differ, in its last bit.
Value simpler(const Node& node) {
  const Values& in = node.inputs;
  const auto is_exactly = [&](std::size_t input, double number) {
    return ops::filling(in[input]) == Scalar::of(in[input].dtype(), number) &&
           in[1 - input].sizes() == node.types[0].sizes();
  };
  if (node.is(ops::kTranspose) && in[0].node().is(ops::kTranspose)) {
    return transpose(in[0], node.attributes.integers("order"));
  }
  if (node.is(ops::kReshape) && in[0].node().is(ops::kReshape) &&
      in[0].type().count() == in[0].node().inputs[0].type().count()) {
    return reshape(in[0].node().inputs[0], node.arguments);
  }
  if (node.op->scalar == ScalarOp::kPow && is_exactly(1, 2)) return in[0] * in[0];
  if (node.op->scalar == ScalarOp::kPow && is_exactly(1, 3) && node.types[0].dtype == DType::kF32)
    return in[0] * in[0] * in[0];
  if (node.op->scalar == ScalarOp::kMul && is_exactly(0, 1)) return in[1];
  if (node.op->scalar == ScalarOp::kMul && is_exactly(1, 1)) return in[0];
  if (node.op->scalar == ScalarOp::kDiv && is_exactly(1, 1)) return in[0];
  return {};
}

}  // namespace

Graph simplify(const Graph& graph) {
  Originals originals;
  return rewrite(graph, [&](const Node& node) -> Replacement {
    const Value value = simpler(node);
    return value ? Values{originals.find_or_add(value.node())[value.index()]}
                 : originals.find_or_add(node);
  });
}

}  // namespace spool::passes
