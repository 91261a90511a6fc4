// Reverse-mode differentiation: each node's rule turns the gradients of its results into more
// graph.
#include <spool/compile.hpp>

#include <algorithm>
#include <unordered_set>

#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"

namespace spool {
namespace {

using Gradients = std::unordered_map<Value, Value>;

/// The float values that depend on any of `xs`. Nothing else costs any backward work.
std::unordered_set<Value> dependents(const Nodes& nodes, const Values& xs) {
  std::unordered_set<Value> varying(xs.begin(), xs.end());
  for (const Node* node : nodes) {
    if (std::ranges::none_of(node->inputs,
                             [&](const Value& input) { return varying.contains(input); })) {
      continue;
    }
    for (const Value& result : node->results()) {
      if (is_float(result.dtype())) varying.insert(result);
    }
  }
  return varying;
}

void propagate(const Node& node, const std::unordered_set<Value>& varying, Gradients& gradients) {
  Backward backward{node, {}, {}};
  for (const Value& result : node.results()) backward.gradients.push_back(gradients[result]);
  for (const Value& input : node.inputs) backward.wanted.push_back(varying.contains(input));
  if (std::ranges::count(backward.wanted, true) == 0 ||
      std::ranges::none_of(backward.gradients, &Value::operator bool)) {
    return;
  }

  const SourceScope scope(node.source);
  const Values shares = SourceScope::check(node.op->name, [&] {
    if (node.op->grad == nullptr) fail("it has no gradient");
    return node.op->grad(backward);
  });
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (!backward.wanted[i] || !shares[i]) continue;
    const Value share =
        node.op->scalar ? ops::sum_to(shares[i], node.inputs[i].sizes()) : shares[i];
    Value& total = gradients[node.inputs[i]];
    total = total ? total + share : share;
  }
}

}  // namespace

Values grad(const Value& y, const Values& xs) {
  if (!is_float(y.dtype()) || y.rank() != 0)
    fail("grad: it takes a float of rank 0, not {}", y.type());
  for (const Value& x : xs) {
    if (!is_float(x.dtype()))
      fail("grad: there is none with respect to {}, which is not a float", x.type());
  }
  // As the inputs of a graph, `xs` are followed through the expansion.
  const Graph forward = passes::expand_for_autodiff({xs, {{"", y}}});
  const Value& result = forward.outputs[0].value;
  const Nodes nodes = in_order({result});
  const std::unordered_set<Value> varying = dependents(nodes, forward.inputs);

  Gradients gradients{{result, ops::scalar(y.dtype(), 1)}};
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node)
    propagate(**node, varying, gradients);

  Values wanted;
  for (const Value& x : forward.inputs)
    wanted.push_back(gradients[x] ? gradients[x] : full(x.type(), 0));
  return wanted;
}

}  // namespace spool
