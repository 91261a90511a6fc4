#include "compiler/expression_builder.hpp"

#include <algorithm>

#include "ops/reduce.hpp"

namespace spool {
namespace {

template <class T>
std::size_t find_or_append(std::vector<T>& list, const T& item) {
  const auto index = static_cast<std::size_t>(std::ranges::find(list, item) - list.begin());
  if (index == list.size()) list.push_back(item);
  return index;
}

}  // namespace

std::uint16_t ExpressionBuilder::read(const Value& value) {
  return body.add_leaf(ScalarOp::kInput, value.dtype(), find_or_append(inputs, value));
}

std::vector<std::uint16_t> ExpressionBuilder::append(
    const Node& node, const std::function<std::uint16_t(const Value&)>& input) {
  const Expression& from = node.attributes.expression("body");
  std::vector<std::uint16_t> renumbered;
  for (Step step : from.steps) {
    if (step.op == ScalarOp::kInput) {
      renumbered.push_back(input(node.inputs[step.which()]));
    } else if (step.op == ScalarOp::kArgument) {
      const Size& argument = node.arguments[shape_arguments(node).size() + step.which()];
      renumbered.push_back(body.add_leaf(step.op, step.dtype, find_or_append(arguments, argument)));
    } else {
      for (std::size_t i = 0; i < step.used().size(); ++i)
        step.operands[i] = renumbered[step.operands[i]];
      renumbered.push_back(body.add(std::move(step)));
    }
  }
  std::vector<std::uint16_t> results;
  for (const std::uint16_t result : from.results) results.push_back(renumbered[result]);
  return results;
}

std::span<const Size> shape_arguments(const Node& node) {
  return std::span(node.arguments).first(node.types[0].rank() * (node.is(ops::kReduce) ? 2 : 1));
}

}  // namespace spool
