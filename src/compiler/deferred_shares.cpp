#include "compiler/deferred_shares.hpp"

#include <algorithm>

#include "compiler/autodiff.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// How many linear operations may lie between a share and its products.
constexpr int kMostLinear = 8;

bool is_linear(const Node& node) {
  if (node.op->primitive == &primitives::kPad) return node.attributes.real("value") == 0;
  return node.op->view != nullptr || node.is(ops::kConcat) || node.op->scalar == ScalarOp::kAdd;
}

/// Whether the node adds something to its first input, in one of the ways of `plus`.
bool accumulates(const Node& node) {
  if (node.is(ops::kScatter)) return node.attributes.text("fold") == "sum";
  return node.op->scalar == ScalarOp::kAdd && node.inputs[0].type() == node.inputs[1].type();
}

}  // namespace

Value DeferredShares::take_from(const Value& total, const Value& seed, std::size_t input) {
  Nodes additions;
  for (Value sum = total; sum != seed; sum = additions.back()->inputs[0]) {
    if (!accumulates(sum.node())) return total;
    additions.push_back(&sum.node());
  }
  Value rest = seed;
  for (const Node* addition : Nodes(additions.rbegin(), additions.rend())) {
    Values operands = addition->inputs;
    if (addition->is(ops::kScatter) ? defer_row(*addition, input)
                                    : defer_products(operands[1], input)) {
      continue;
    }
    const SourceScope scope(*addition);
    operands[0] = rest;
    rest = remake(*addition, std::move(operands));
  }
  return rest;
}

void DeferredShares::add_to(Values& gradients, const Values& stacks) const {
  const auto add = [&](std::size_t input, const Value& share) {
    gradients[input] = plus(gradients[input], reshape(share, loop_.inputs[input].sizes()));
  };
  for (const auto& [input, stack, is_backward] : rows_)
    add(input, is_backward ? reverse(stacks[stack], 0) : stacks[stack]);

  std::unordered_map<Value, Value> sums;
  for (const auto& [of_step, left, right] : products_) {
    const SourceScope scope(of_step.node());
    const Size terms = stacks[left].size(0) * of_step.node().inputs[0].size(1);
    sums[of_step] = matmul(ops::transpose_matrices(reshape(stacks[left], {terms, of_step.size(0)})),
                           reshape(stacks[right], {terms, of_step.size(1)}));
  }
  for (const auto& [input, share] : linear_)
    add(input, replace({{}, {{"", share}}}, sums).outputs[0].value);
}

bool DeferredShares::find_products(const Value& share, Values& found, int depth) const {
  const Node& node = share.node();
  if (depth > kMostLinear || !loop_.has_outer_sizes(node)) return false;
  if (node.is(ops::kMatmul) && share.rank() == 2) {
    found.push_back(share);
    return std::ranges::all_of(node.inputs,
                               [&](const Value& x) { return loop_.has_outer_sizes(x.node()); });
  }
  return is_linear(node) && std::ranges::all_of(node.inputs, [&](const Value& x) {
           return find_products(x, found, depth + 1);
         });
}

bool DeferredShares::defer_products(const Value& share, std::size_t input) {
  Values found;
  if (!find_products(share, found, 0)) return false;
  for (const Value& product : found) {
    const Values& factors = product.node().inputs;
    products_.push_back({product, stack(ops::transpose_matrices(factors[0])), stack(factors[1])});
  }
  linear_.push_back({input, share});
  return true;
}

bool DeferredShares::defer_row(const Node& scatter, std::size_t input) {
  using enum LoopParts::Sweep;
  const Value& row = scatter.inputs[2];
  const LoopParts::Sweep sweep = loop_.sweep_of(scatter);
  if (sweep == kNone || !loop_.has_outer_sizes(row.node())) return false;
  rows_.push_back({input, stack(row), sweep == kBackward});
  return true;
}

/// A stack is reshaped for its use, so one serves for all the reshapes of a value.
std::size_t DeferredShares::stack(Value value) {
  while (value.node().is(ops::kReshape)) {
    const Value inner = value.node().inputs[0];
    if (inner.rank() >= kMaxRank || !loop_.has_outer_sizes(inner.node())) break;
    value = inner;
  }
  const auto found =
      static_cast<std::size_t>(std::ranges::find(stacked_, value) - stacked_.begin());
  if (found == stacked_.size()) stacked_.push_back(value);
  return found;
}

}  // namespace spool
