#include "compiler/function_codegen.hpp"

#include <algorithm>
#include <set>

#include "compiler/keep.hpp"
#include "compiler/loop_parts.hpp"
#include "core/cancel.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using tape::Opcode;

/// In a signature, a size that is an expression becomes a symbol that reads like it.
tape::Port port(const std::string& name, Type type) {
  if (type.is_list) fail("{} is a list, and a function takes and returns tensors", quote(name));
  for (Axis& axis : type.axes) {
    if (!axis.size.is_constant() && !axis.size.symbol_name())
      axis.size = Size::symbol(to_string(axis.size));
  }
  return {name, std::move(type)};
}

}  // namespace

tape::Program generate(std::span<const NamedGraph> functions) {
  tape::Program program;
  Store store(program);
  for (const NamedGraph& function : functions) {
    tape::Function generated = FunctionCodegen(program, store, function).generate();
    program.functions.push_back(std::move(generated));
  }
  return program;
}

FunctionCodegen::FunctionCodegen(tape::Program& program, Store& store, const NamedGraph& source)
    : program_(program),
      store_(store),
      source_(source),
      schedule_(source.graph),
      function_{.signature = {source.name}},
      integer_(function_) {}

tape::Function FunctionCodegen::generate() && {
  const Graph& graph = source_.graph;
  const Graph& original = source_.original;
  for (const Value& input : graph.inputs) {
    if (!input.node().is(kInput) || located_.contains(input)) {
      fail("a graph's inputs must be distinct values made by `input`");
    }
    const std::size_t i = function_.signature.inputs.size();
    const Value& declared = i < original.inputs.size() ? original.inputs[i] : input;
    function_.signature.inputs.push_back(port(input.name(), declared.type()));
    receive(input, new_register(input));
  }
  for (const Node* node : schedule_.nodes) {
    if (node->is(kGlobal)) hold(node->result(), store_.global(*node));
  }
  visit(schedule_.nodes, graph);

  tape::Instruction assign{.opcode = Opcode::kMove};
  for (const auto& [name, value] : graph.assignments) {
    const Place place = dense(value).place;
    if (place == store_.global(name)) continue;
    assign.tensors.push_back({place});
    assign.tensor_results.push_back(store_.global(name));
  }
  const std::set<Place> assigned(assign.tensor_results.begin(), assign.tensor_results.end());
  tape::Instruction finish{.opcode = Opcode::kReturn};
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    const Value& declared = i < original.outputs.size() ? original.outputs[i].value : value;
    function_.signature.outputs.push_back(port(name, declared.type()));
    Place place = dense(value).place;
    if (assigned.contains(place)) {  // The old value is wanted.
      assign.tensors.push_back({place});
      place = assign.tensor_results.emplace_back(new_register(value));
    }
    finish.tensors.push_back({place});
  }
  if (!assign.tensors.empty()) emit(std::move(assign));
  emit(std::move(finish));
  return std::move(function_);
}

tape::Place FunctionCodegen::new_register(const Value& value) {
  return {Place::Space::kRegister,
          add_to(function_.registers,
                 {value.dtype(), value.rank(), held_name(value), value.type().is_list})};
}

void FunctionCodegen::hold(const Value& value, Place place) {
  located_[value] = {place, value.sizes(), SymbolicView::dense(value.sizes())};
}

void FunctionCodegen::receive(const Value& value, Place place) {
  hold(value, place);
  for (std::int64_t axis = 0; axis < std::ssize(value.type().axes); ++axis) {
    const std::optional<std::string> symbol = value.size(axis).symbol_name();
    if (!symbol || value.type().is_list) continue;
    integer_.define(*symbol, [this, place, axis] {
      return integer_.emit({.opcode = Opcode::kSize, .tensors = {{place}}, .integers = {{axis}}});
    });
  }
}

const FunctionCodegen::Located& FunctionCodegen::dense(const Value& value) {
  if (!located_.at(value).is_whole()) {
    launch({&primitives::kCopy, {}, value.node().source}, {value}, {}, {value});
  }
  return located_.at(value);
}

std::vector<tape::TensorOperand> FunctionCodegen::dense(std::span<const Value> values) {
  std::vector<tape::TensorOperand> operands;
  for (const Value& value : values) operands.push_back({dense(value).place});
  return operands;
}

void FunctionCodegen::visit(const Nodes& nodes, const Graph& graph) {
  NodeTable<std::vector<NamedValue>> sizes;
  for (const NamedValue& size : graph.sizes) {
    if (!size.name.empty()) sizes[&size.value.node()].push_back(size);
  }
  for (const Node* node : nodes) {
    poll_cancel();
    visit(*node);
    for (const auto& [symbol, value] : sizes.get(node)) define_size(symbol, value);
  }
}

void FunctionCodegen::visit(const Node& node) {
  if (node.is_literal()) return hold(node.result(), store_.constant(node));
  if (node.is(kInput) && !located_.contains(node.result())) {
    fail("input {} is read, but is not among the graph's inputs", quote(node.names[0]));
  }
  if (node.op->requirements != nullptr) check(node);
  if (node.is(ops::kTranspose)) name_after(node);
  if (node.is(kKeep)) {
    keep(node);
  } else if (node.op->view != nullptr) {
    Located located = located_.at(node.inputs[0]);
    std::optional<SymbolicView> view = node.op->view(node, located.view);
    if (!view) {
      located = dense(node.inputs[0]);
      view = node.op->view(node, located.view);
    }
    located.view = std::move(view).value();
    located.view.offset = integer_.abridged(located.view.offset);
    located_[node.result()] = std::move(located);
  } else if (node.op->primitive != nullptr) {
    launch({node.op->primitive, node.attributes, node.source}, node.inputs, node.arguments,
           node.results());
  } else if (node.is(kRowOfStep)) {
    row_of_step(node);
  } else if (node.op->instruction) {
    list_instruction(node);
  } else if (node.is(ops::kHostCall)) {
    host_call(node);
  } else if (!node.bodies.empty()) {
    node.is(ops::kIf) ? branch(node) : loop(node);
  }
}

void FunctionCodegen::define_size(const std::string& symbol, const Value& value) {
  const Located at = located_.at(value);
  if (value.type().is_list) {
    integer_.define(symbol, [this, at] {
      return integer_.emit({.opcode = Opcode::kLength, .tensors = {{at.place}}});
    });
  } else if (value.rank() == 0) {
    integer_.define(symbol, [this, at] {
      const tape::Int index = integer_(at.view.offset);
      const auto writes_it = [&](const tape::Instruction& held) {
        return std::ranges::count(held.tensor_results, at.place) > 0;
      };
      if (std::ranges::any_of(launches_, writes_it)) flush();
      const tape::Int read =
          integer_.emit({.opcode = Opcode::kRead, .tensors = {{at.place}}, .integers = {index}});
      if (byte_size(program_.declared(function_, at.place).dtype) < 8) return read;
      return integer_.compute(Opcode::kMax, integer_.compute(Opcode::kMin, read, {Trace::kEndless}),
                              {-Trace::kEndless});
    });
    // A global may be assigned before the size is first needed.
    if (at.place.space == Place::Space::kGlobal) integer_(Size::symbol(symbol));
  }
}

void FunctionCodegen::check(const Node& node) {
  for (const auto& [actual, expected, message] : node.op->requirements(node)) {
    if (actual == expected) continue;
    tape::Instruction instruction{
        .opcode = Opcode::kCheck,
        .target = add_to(program_.messages, describe(node.op->name, node.source) + ": " + message),
        .integers = integer_(Sizes{actual, expected})};
    function_.code.push_back(std::move(instruction));
  }
}

void FunctionCodegen::launch(Kernel kernel, const Values& inputs, const Sizes& arguments,
                             const Values& results) {
  tape::Instruction instruction{.opcode = Opcode::kLaunch,
                                .target = add_to(program_.kernels, std::move(kernel)),
                                .integers = integer_(arguments)};
  instruction.tensors.reserve(inputs.size());
  for (const Value& input : inputs) {
    const Located& at = located_.at(input);
    tape::TensorOperand& operand = instruction.tensors.emplace_back(tape::TensorOperand{at.place});
    if (at.is_whole()) continue;
    operand.view = {integer_(at.view.offset), integer_(at.view.sizes), integer_(at.view.strides)};
  }
  for (const Value& result : results) {
    const auto assigned = schedule_.direct_assignments.find(result);
    const bool is_direct = assigned != schedule_.direct_assignments.end();
    hold(result, instruction.tensor_results.emplace_back(is_direct ? store_.global(assigned->second)
                                                                   : new_register(result)));
  }
  launches_.push_back(std::move(instruction));
}

void FunctionCodegen::keep(const Node& node) {
  const Value& value = node.inputs[0];
  const Located at = located_.at(value);
  const bool is_there = value.node().op->primitive != nullptr &&
                        at.place.space == Place::Space::kRegister &&
                        function_.registers[at.place.index].name == held_name(node.result());
  if (is_there) return hold(node.result(), at.place);
  launch({node.op->primitive, {}, node.source}, {value}, {}, {node.result()});
  // One copy of a view is enough. What a loop carries is in a register with the name of its result,
  // and the body should read it under its own.
  const bool is_carried = value.node().is(kInput) && value.name() == node.names[0];
  if (!at.is_whole() || is_carried) located_[value] = located_.at(node.result());
}

void FunctionCodegen::name_after(const Node& transposition) {
  const Located& at = located_.at(transposition.inputs[0]);
  // One that several instructions write, as a loop's, does not always hold the same value.
  const bool is_written_once = transposition.inputs[0].node().op->primitive != nullptr;
  if (!is_written_once || at.place.space != Place::Space::kRegister) return;
  std::string& name = function_.registers[at.place.index].name;
  if (!name.empty() || transposition.names[0].empty()) return;
  const Ints back = ops::inverse(transposition.attributes.integers("order"));
  const std::string form =
      form::combined(transposition.forms[0], form::transposed(back), back.size());
  name = HeldName{transposition.names[0], form}.text();
}

void FunctionCodegen::list_instruction(const Node& node) {
  tape::Instruction instruction{.opcode = *node.op->instruction,
                                .tensors = dense(node.inputs),
                                .integers = integer_(node.arguments),
                                .tensor_results = {new_register(node.result())}};
  if (layout(instruction.opcode).target == tape::Target::kMessage)
    instruction.target = add_to(program_.messages, describe(node.op->name, node.source));
  receive(node.result(), instruction.tensor_results[0]);
  emit(std::move(instruction));
}

void FunctionCodegen::flush() {
  std::ranges::move(launches_, std::back_inserter(function_.code));
  launches_.clear();
}

std::uint32_t FunctionCodegen::emit(tape::Instruction instruction) {
  flush();
  return add_to(function_.code, std::move(instruction));
}

}  // namespace spool
