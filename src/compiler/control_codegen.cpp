// Branches and loops, as jumps within the function, and calls to the host. A body sees the sizes of
// the code around it, and what it works out for itself is forgotten when it ends.
#include <algorithm>
#include <utility>

#include "compiler/function_codegen.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {

using tape::Opcode;

namespace {

/// Whether the node might copy all of an input that is a view, however little of it is wanted.
bool may_copy_views(const Node* reader) {
  return reader != nullptr && (reader->is(ops::kGather) || reader->is(ops::kReshape) ||
                               !reader->bodies.empty() || reader->attributes.has("packed"));
}

using Ports = std::vector<tape::Port>;

Size free_size(const tape::Port& port, std::size_t axis) {
  return Size::symbol(fmt::format("{}_{}", port.name, axis));
}

/// A size that is not constant gets a symbol of its own, since the graph's mean nothing to the
/// host.
Ports ports_of(std::span<const Value> values, std::string_view kind) {
  Ports ports;
  for (const Value& value : values) {
    tape::Port port{fmt::format("{}{}", kind, ports.size()), value.type()};
    for (std::size_t axis = 0; axis < value.rank(); ++axis) {
      Size& size = port.type.axes[axis].size;
      if (!size.is_constant()) size = free_size(port, axis);
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

/// Frees the sizes in which the two differ. Returns false if they differ in more than those.
bool cover(Ports& ports, const Ports& others) {
  if (ports.size() != others.size()) return false;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    Type& type = ports[i].type;
    const Type& other = others[i].type;
    if (type.dtype != other.dtype || type.rank() != other.rank()) return false;
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.axes[axis] != other.axes[axis]) type.axes[axis].size = free_size(ports[i], axis);
    }
  }
  return true;
}

}  // namespace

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
  const Readers readers(node.bodies[0]);
  for (std::size_t i = carried.size(); i < inputs.size(); ++i) {
    // Once is better than in each iteration.
    if (std::ranges::any_of(readers.of(node.bodies[0].inputs[i]), may_copy_views)) dense(inputs[i]);
  }
  const tape::Int most = integer_(node.arguments[0]);
  const std::uint32_t counter = function_.integer_registers++;
  const tape::Int done{counter, true};
  emit({Opcode::kMove, 0, dense(inputs.first(carried.size())), {{0}}, carried, {counter}});

  const std::uint32_t to_test = emit({.opcode = Opcode::kJump});
  const tape::Int outer_iteration = std::exchange(iteration_, done);
  body(node.bodies[0], carried, inputs.subspan(carried.size()), carried);
  iteration_ = outer_iteration;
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

void FunctionCodegen::row_of_step(const Node& node) {
  // The list begins with a tensor of no rows.
  const tape::Int position = node.attributes.flag("backward")
                                 ? integer_.compute(Opcode::kSub, {-1}, iteration_)
                                 : integer_.compute(Opcode::kAdd, iteration_, {1});
  const Place row = new_register(node.result());
  hold(node.result(), row);
  // It was complete before the loop, so the launches that are held back can stay in one run.
  function_.code.push_back(
      {.opcode = Opcode::kAt,
       .target = add_to(program_.messages, describe(node.op->name, node.source)),
       .tensors = dense(node.inputs),
       .integers = {position},
       .tensor_results = {row}});
}

void FunctionCodegen::host_call(const Node& node) {
  const std::string& name = node.attributes.text("name");
  Values results = node.results();
  results.pop_back();
  Places places;
  for (const Value& result : results) places.push_back(new_register(result));
  emit(
      {.opcode = Opcode::kCallImport,
       .target = import_for({name, ports_of(node.inputs, "argument"), ports_of(results, "result")}),
       .tensors = dense(node.inputs),
       .tensor_results = places});

  // The signature may allow more than this call does.
  for (const Value& result : results) {
    const Place place = places[result.index()];
    receive(result, place);
    for (std::int64_t axis = 0; axis < std::ssize(result.type().axes); ++axis) {
      const tape::Int size =
          integer_.emit({.opcode = Opcode::kSize, .tensors = {{place}}, .integers = {{axis}}});
      const std::string message = fmt::format("import {}: axis {} of result {} does not fit {}",
                                              quote(name), axis, result.index(), result.type());
      emit({.opcode = Opcode::kCheck,
            .target = add_to(program_.messages, message),
            .integers = {size, integer_(result.size(axis))}});
    }
  }
}

std::uint32_t FunctionCodegen::import_for(tape::Signature call) {
  const auto found = std::ranges::find(program_.imports, call.name, &tape::Signature::name);
  if (found == program_.imports.end()) return add_to(program_.imports, std::move(call));
  if (!cover(found->inputs, call.inputs) || !cover(found->outputs, call.outputs)) {
    fail(
        "host_call: the calls of {} must agree in the number, element types and ranks of their "
        "arguments and results",
        quote(call.name));
  }
  return static_cast<std::uint32_t>(found - program_.imports.begin());
}

FunctionCodegen::Places FunctionCodegen::result_registers(const Node& node) {
  Places registers;
  for (const Value& result : node.results()) registers.push_back(new_register(result));
  return registers;
}

void FunctionCodegen::body(const Graph& graph, const Places& carried,
                           std::span<const Value> captured, const Places& results) {
  auto outer_values = std::exchange(located_, {});
  const std::size_t outer_sizes = integer_.mark();
  for (std::size_t i = 0; i < carried.size(); ++i) receive(graph.inputs[i], carried[i]);
  for (std::size_t i = 0; i < captured.size(); ++i)
    located_[graph.inputs[carried.size() + i]] = outer_values.at(captured[i]);

  visit(in_order(graph), graph);
  Values outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(output.value);
  emit({.opcode = Opcode::kMove, .tensors = dense(outputs), .tensor_results = results});

  located_ = std::move(outer_values);
  integer_.forget_since(outer_sizes);
}

void FunctionCodegen::land(std::uint32_t jump) {
  function_.code[jump].target = static_cast<std::uint32_t>(function_.code.size());
}

}  // namespace spool
