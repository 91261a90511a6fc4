#include "compiler/codegen.hpp"

#include <algorithm>

#include "compiler/schedule.hpp"
#include "compiler/size_codegen.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

using tape::Opcode;
using tape::Place;
using Space = Place::Space;

template <class T>
std::uint32_t append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<std::uint32_t>(list.size() - 1);
}

/// The constants and globals that the functions share.
class Store {
 public:
  explicit Store(tape::Program& program) : program_(program) {}

  Place constant(const Node& node) {
    const Tensor& tensor = node.tensor;
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
    const auto [entry, is_new] = constants_.try_emplace({to_string(tensor), bytes});
    if (is_new) entry->second = append(program_.constants, tape::Stored::of(node.names[0], tensor));
    return {Space::kConstant, entry->second};
  }

  Place global(const Node& node) {
    const auto [entry, is_new] = globals_.try_emplace(node.names[0]);
    if (is_new)
      entry->second = append(program_.globals, tape::Stored::of(node.names[0], node.tensor));
    return {Space::kGlobal, entry->second};
  }

  Place global(const std::string& name) const {
    if (!globals_.contains(name)) fail("the global {} is assigned but never read", quote(name));
    return {Space::kGlobal, globals_.at(name)};
  }

 private:
  tape::Program& program_;
  std::map<std::pair<std::string, std::string_view>, std::uint32_t> constants_;
  std::map<std::string, std::uint32_t> globals_;
};

/// In a signature, a size that is an expression becomes a symbol that reads like it.
tape::Port port(const std::string& name, Type type) {
  for (Axis& axis : type.axes) {
    if (!axis.size.is_constant() && !axis.size.symbol_name())
      axis.size = Size::symbol(to_string(axis.size));
  }
  return {name, std::move(type)};
}

class FunctionCodegen {
 public:
  FunctionCodegen(tape::Program& program, Store& store, const NamedGraph& source)
      : program_(program),
        store_(store),
        source_(source),
        schedule_(source.graph),
        function_{.signature = {source.name}},
        integer_(function_, source.graph.inputs) {}

  tape::Function generate() && {
    const Graph& graph = source_.graph;
    const Graph& original = source_.original;
    for (const Value& input : graph.inputs) {
      if (!input.node().is(kInput) || located_.contains(input)) {
        fail("a graph's inputs must be distinct values made by `input`");
      }
      const std::size_t i = function_.signature.inputs.size();
      const Value& declared = i < original.inputs.size() ? original.inputs[i] : input;
      function_.signature.inputs.push_back(port(input.name(), declared.type()));
      hold(input, new_register(input));
    }
    for (const Node* node : schedule_.nodes) {
      if (node->is(kGlobal)) hold(node->result(), store_.global(*node));
    }
    for (const Node* node : schedule_.nodes) visit(*node);

    tape::Instruction assign{.opcode = Opcode::kMove};
    for (const auto& [name, value] : graph.assignments) {
      const Place place = dense(value).place;
      if (place == store_.global(name)) continue;
      assign.tensors.push_back({place});
      assign.tensor_results.push_back(store_.global(name));
    }
    tape::Instruction finish{.opcode = Opcode::kReturn};
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
      const auto& [name, value] = graph.outputs[i];
      const Value& declared = i < original.outputs.size() ? original.outputs[i].value : value;
      function_.signature.outputs.push_back(port(name, declared.type()));
      Place place = dense(value).place;
      if (std::ranges::count(assign.tensor_results, place) > 0) {  // The old value is wanted.
        assign.tensors.push_back({place});
        place = assign.tensor_results.emplace_back(new_register(value));
      }
      finish.tensors.push_back({place});
    }

    std::ranges::move(launches_, std::back_inserter(function_.code));
    if (!assign.tensors.empty()) function_.code.push_back(std::move(assign));
    function_.code.push_back(std::move(finish));
    return std::move(function_);
  }

 private:
  /// A value, as a view of the tensor in a place.
  struct Located {
    Place place;
    Sizes whole;  ///< The sizes of that tensor.
    SymbolicView view;

    bool is_whole() const { return view == SymbolicView::dense(whole); }
  };

  Place new_register(const Value& value) {
    return {Space::kRegister,
            append(function_.registers, {value.dtype(), value.rank(), value.name()})};
  }

  void hold(const Value& value, Place place) {
    located_[value] = {place, value.sizes(), SymbolicView::dense(value.sizes())};
  }

  void visit(const Node& node) {
    if (node.is_literal()) return hold(node.result(), store_.constant(node));
    if (node.is(kInput) && !located_.contains(node.result())) {
      fail("input {} is read, but is not among the graph's inputs", quote(node.names[0]));
    }
    if (node.op->requirements != nullptr) check(node);
    if (node.op->view != nullptr) {
      Located located = located_.at(node.inputs[0]);
      if (!node.op->view(node, located.view)) located = dense(node.inputs[0]);
      located.view = node.op->view(node, located.view).value();
      located_[node.result()] = std::move(located);
    } else if (node.op->primitive != nullptr) {
      launch({node.op->primitive, node.attributes, node.source}, node.inputs, node.arguments,
             node.results());
    }
  }

  void check(const Node& node) {
    for (const auto& [actual, expected, message] : node.op->requirements(node)) {
      if (actual == expected) continue;
      tape::Instruction instruction{
          .opcode = Opcode::kCheck,
          .target =
              append(program_.messages, describe(node.op->name, node.source) + ": " + message),
          .integers = integer_(Sizes{actual, expected})};
      function_.code.push_back(std::move(instruction));
    }
  }

  void launch(Kernel kernel, const Values& inputs, const Sizes& arguments, const Values& results) {
    tape::Instruction instruction{.opcode = Opcode::kLaunch,
                                  .target = append(program_.kernels, std::move(kernel)),
                                  .integers = integer_(arguments)};
    for (const Value& input : inputs) {
      const Located& at = located_.at(input);
      tape::TensorOperand& operand =
          instruction.tensors.emplace_back(tape::TensorOperand{at.place});
      if (at.is_whole()) continue;
      operand.view = {integer_(at.view.offset), integer_(at.view.sizes), integer_(at.view.strides)};
    }
    for (const Value& result : results) {
      const auto assigned = schedule_.direct_assignments.find(result);
      const bool is_direct = assigned != schedule_.direct_assignments.end();
      hold(result, instruction.tensor_results.emplace_back(
                       is_direct ? store_.global(assigned->second) : new_register(result)));
    }
    launches_.push_back(std::move(instruction));
  }

  /// Copies the value if it is a view, so that a place holds just it.
  const Located& dense(const Value& value) {
    if (!located_.at(value).is_whole()) {
      launch({&primitives::kCopy, {}, value.node().source}, {value}, {}, {value});
    }
    return located_.at(value);
  }

  tape::Program& program_;
  Store& store_;
  const NamedGraph& source_;
  const Schedule schedule_;
  tape::Function function_;
  SizeCodegen integer_;
  std::vector<tape::Instruction> launches_;
  std::unordered_map<Value, Located> located_;
};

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

}  // namespace spool
