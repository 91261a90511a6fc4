#include <algorithm>

#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// A simpler value that is exactly the same, or none.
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
  if (node.op->scalar == ScalarOp::kMul && is_exactly(0, 1)) return in[1];
  if (node.op->scalar == ScalarOp::kMul && is_exactly(1, 1)) return in[0];
  if (node.op->scalar == ScalarOp::kDiv && is_exactly(1, 1)) return in[0];
  return {};
}

bool is_scalar_constant(const Node& node) { return node.is(kConstant) && node.tensor.rank() == 0; }

/// The first node seen that computes each thing.
class Originals {
 public:
  Values find_or_add(const Node& node) {
    if (node.has_own_types() && !is_scalar_constant(node)) return node.results();
    Values& candidates = by_hash_[hash_of(node)];
    for (const Value& candidate : candidates) {
      if (same(candidate.node(), node)) return candidate.node().results();
    }
    candidates.push_back(node.result());
    return node.results();
  }

 private:
  static std::uint64_t hash_of(const Node& node) {
    std::uint64_t result = mix(0, node.op->name);
    for (const Value& input : node.inputs) result = mix(result, std::hash<Value>()(input));
    for (const Size& argument : node.arguments) result = mix(result, hash(argument));
    return mix(result,
               {reinterpret_cast<const char*>(node.tensor.bytes()), node.tensor.byte_size()});
  }

  static bool same(const Node& a, const Node& b) {
    return a.op == b.op && a.inputs == b.inputs && a.arguments == b.arguments &&
           a.types == b.types && a.attributes == b.attributes &&
           std::equal(a.tensor.bytes(), a.tensor.bytes() + a.tensor.byte_size(), b.tensor.bytes());
  }

  std::unordered_map<std::uint64_t, Values> by_hash_;
};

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
