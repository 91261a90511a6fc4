// Branches and loops, as jumps within the function. A body sees the sizes of the code around it,
// and what it works out for itself is forgotten when it ends.
#include <utility>

#include "compiler/function_codegen.hpp"
#include "ops/control.hpp"

namespace spool {

using tape::Opcode;

void FunctionCodegen::branch(const Node& node) {
  const std::span<const Value> captured = node.inputs;
  const std::size_t first_count = node.bodies[0].inputs.size();
  const Places results = result_registers(node);
  const tape::Int is_false = integer_.compute(Opcode::kEqual, integer_(node.arguments[0]), {0});

  const std::uint32_t to_second = emit({.opcode = Opcode::kBranch, .integers = {is_false}});
  body(node.bodies[0], {}, captured.first(first_count), results);
  const std::uint32_t to_end = emit({.opcode = Opcode::kJump});
  land(to_second);
  body(node.bodies[1], {}, captured.subspan(first_count), results);
  land(to_end);
  for (const Value& result : node.results()) receive(result, results[result.index()]);
}

void FunctionCodegen::loop(const Node& node) {
  const std::span<const Value> inputs = node.inputs;
  const Places carried = result_registers(node);
  const tape::Int most = integer_(node.arguments[0]);
  const std::uint32_t counter = function_.integer_registers++;
  const tape::Int done{counter, true};
  emit({Opcode::kMove, 0, dense(inputs.first(carried.size())), {{0}}, carried, {counter}});

  const std::uint32_t to_test = emit({.opcode = Opcode::kJump});
  body(node.bodies[0], carried, inputs.subspan(carried.size()), carried);
  emit({.opcode = Opcode::kAdd, .integers = {done, {1}}, .integer_results = {counter}});
  land(to_test);
  tape::Int again = integer_.emit({.opcode = Opcode::kLess, .integers = {done, most}});
  if (node.is(ops::kWhile)) {
    const tape::Int holds =
        integer_.emit({.opcode = Opcode::kRead, .tensors = {{carried[0]}}, .integers = {{0}}});
    again = integer_.emit({.opcode = Opcode::kMin, .integers = {again, holds}});
  }
  emit({.opcode = Opcode::kBranch, .target = to_test + 1, .integers = {again}});
  for (const Value& result : node.results()) receive(result, carried[result.index()]);
}

FunctionCodegen::Places FunctionCodegen::result_registers(const Node& node) {
  Places registers;
  for (const Value& result : node.results()) registers.push_back(new_register(result));
  return registers;
}

void FunctionCodegen::body(const Graph& graph, const Places& carried,
                           std::span<const Value> captured, const Places& results) {
  auto outer_values = std::exchange(located_, {});
  SizeCodegen::Known outer_sizes = integer_.known;
  for (std::size_t i = 0; i < carried.size(); ++i) receive(graph.inputs[i], carried[i]);
  for (std::size_t i = 0; i < captured.size(); ++i)
    located_[graph.inputs[carried.size() + i]] = outer_values.at(captured[i]);

  visit(in_order(graph), graph);
  Values outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(output.value);
  emit({.opcode = Opcode::kMove, .tensors = dense(outputs), .tensor_results = results});

  located_ = std::move(outer_values);
  integer_.known = std::move(outer_sizes);
}

void FunctionCodegen::land(std::uint32_t jump) {
  function_.code[jump].target = static_cast<std::uint32_t>(function_.code.size());
}

}  // namespace spool
