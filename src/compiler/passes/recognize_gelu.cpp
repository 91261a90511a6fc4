#include <cmath>
#include <numbers>

#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"

namespace spool::passes {
namespace {

using namespace patterns;

/// Whether `gate` is 1 + erf(x / √2), to the precision of its type.
bool is_gate_of(const Value& gate, const Value& x) {
  double factor = std::numbers::sqrt2;
  Value argument = operand(uncast(beside(gate, kAdd, 1)), kErf);
  if (argument && argument.dtype() != gate.dtype()) argument = uncast(argument);
  return x && scaled(argument, factor) == x &&
         std::abs(factor - 1) < (x.dtype() == DType::kF32 ? 2e-7 : 2e-4);
}

/// x, if the value is the product of x, its gate and 0.5, in any grouping.
Value gelu_input(const Value& value) {
  const auto gated = [](const Value& x, const Value& gate) {
    return is_gate_of(gate, x) ? x : Value();
  };
  if (Value x = either_order(beside(value, kMul, 0.5), kMul, gated)) return x;
  return either_order(value, kMul, [&](const Value& a, const Value& b) {
    const Value x = gated(beside(a, kMul, 0.5), b);
    return x ? x : gated(a, beside(b, kMul, 0.5));
  });
}

}  // namespace

Graph recognize_gelu(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    const Value x = gelu_input(node.result());
    return x && x.dtype() != DType::kF64 && x.sizes() == node.types[0].sizes() ? gelu(x) : Value();
  });
}

}  // namespace spool::passes
