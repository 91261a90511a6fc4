#include "inspect/check/evaluation.hpp"

#include <algorithm>

#include "compiler/codegen.hpp"
#include "compiler/passes.hpp"
#include "devices/reference/reference_device.hpp"
#include "graph/fingerprint.hpp"
#include "graph/leaf.hpp"
#include "graph/trace.hpp"
#include "vm/machine.hpp"

namespace spool::check {
namespace {

std::vector<Tensor> run_on_reference(Graph piece, std::span<const Tensor> arguments) {
  for (const auto pass : {passes::drop_axis_names, passes::expand, passes::lower_elementwise})
    piece = run_throughout(piece, pass);
  const NamedGraph function{"piece", piece};
  const auto module = std::make_shared<vm::Module>(tape::serialize(generate({&function, 1})));
  return vm::Machine(module, reference::open()).call(0, arguments);
}

}  // namespace

Known know(Tensor tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  const std::uint64_t hash = mix(std::hash<std::string_view>()(bytes), to_string(tensor));
  return std::make_shared<Hashed>(Hashed{std::move(tensor), hash});
}

const Tensor& Call::leaf(const Node& node) const {
  if (node.is(kInput)) return inputs_.get(node.names[0]);
  const Tensor* given = node.is(kGlobal) ? globals_.find(node.names[0]) : nullptr;
  return given != nullptr ? *given : node.tensor;
}

std::vector<Known> Call::run(const Graph& piece, const std::vector<Known>& arguments) {
  std::uint64_t key = fingerprint(piece);
  for (const Known& argument : arguments) key = mix(key, argument->hash);
  auto& remembered = results_[key];
  std::vector<Known> results;
  for (const auto& each : remembered) {
    if (Known alive = each.lock()) results.push_back(std::move(alive));
  }
  if (results.size() == piece.outputs.size()) return results;

  std::vector<Tensor> tensors;
  for (const Known& argument : arguments) tensors.push_back(argument->tensor);
  results.clear();
  for (Tensor& result : run_on_reference(piece, tensors))
    results.push_back(know(std::move(result)));
  remembered.assign(results.begin(), results.end());
  return results;
}

Evaluation::Evaluation(const Graph& graph, Call& call, Assume assume)
    : graph_(graph), call_(call), assume_(std::move(assume)) {
  for (const auto& [symbol, value] : graph.sizes) settled_by_.emplace(symbol, value);
  for (const Value& input : graph.inputs) {
    const Shape& shape = call.leaf(input.node()).shape();
    for (std::size_t axis = 0; axis < input.rank(); ++axis) {
      const Size& size = input.type().axes[axis].size;
      const std::optional<std::string> symbol = size.symbol_name();
      if (!symbol) continue;
      const Value witness = parameter("", Type::with_sizes(DType::kBool, {0, size}));
      free_sizes_.emplace(*symbol, witness);
      assumed_[witness] = know(Tensor::zeros(DType::kBool, {0, shape[axis]}));
    }
  }
}

Graph Evaluation::piece_for(const Node& node, Values& operands) const {
  // A function takes no list, so whatever makes one belongs to each piece that reads it.
  Nodes inside{&node};
  Symbols symbols;
  const auto need = [&](const Value& value) {
    if (std::ranges::count(inside, &value.node()) > 0) return;
    if (value.type().is_list) return inside.push_back(&value.node());
    if (std::ranges::count(operands, value) > 0) return;
    operands.push_back(value);
    for (const Axis& axis : value.type().axes) symbols.add(axis.size);
  };
  std::set<std::string> seen;
  for (std::size_t next = 0; next < inside.size() || seen != symbols.names;) {
    for (; next < inside.size(); ++next) {
      add_symbols(*inside[next], symbols);
      std::ranges::for_each(inside[next]->inputs, need);
    }
    for (const std::string& symbol : symbols.names) {
      if (!seen.insert(symbol).second) continue;
      if (free_sizes_.contains(symbol)) need(free_sizes_.at(symbol));
      if (settled_by_.contains(symbol)) need(settled_by_.at(symbol));
    }
  }

  Graph piece;
  std::unordered_map<Value, Value> parameters;
  for (const Value& operand : operands) {
    piece.inputs.push_back(parameter(fmt::format("#{}", piece.inputs.size()), operand.type()));
    parameters[operand] = piece.inputs.back();
  }
  for (const Value& result : node.results()) {
    if (!result.type().is_list) piece.outputs.push_back({std::to_string(result.index()), result});
  }
  std::ranges::copy_if(graph_.sizes, std::back_inserter(piece.sizes),
                       [&](const NamedValue& size) { return seen.contains(size.name); });
  return replace(std::move(piece), std::move(parameters));
}

Known Evaluation::find(const Value& value) {
  const auto [assumed, is_new] = assumed_.try_emplace(value);
  if (is_new && assume_) assumed->second = assume_(value);
  if (assumed->second) return assumed->second;
  const auto found = computed_.find(value);
  return found != computed_.end() ? found->second : nullptr;
}

void Evaluation::compute(const Node& root) {
  for (Nodes pending{&root}; !pending.empty();) {
    const Node& node = *pending.back();
    if (is_leaf(node)) {
      computed_[node.result()] = know(call_.leaf(node));
      pending.pop_back();
      continue;
    }
    Values operands;
    const Graph piece = piece_for(node, operands);
    std::vector<Known> arguments;
    for (const Value& operand : operands) {
      if (!arguments.emplace_back(find(operand))) pending.push_back(&operand.node());
    }
    if (pending.back() != &node) continue;

    const std::vector<Known> results = call_.run(piece, arguments);
    auto next = results.begin();
    for (const Value& result : node.results()) {
      if (!result.type().is_list) computed_[result] = *next++;
    }
    pending.pop_back();
  }
}

Known Evaluation::operator[](const Value& value) {
  const Known known = find(value);
  return known ? known : computed(value);
}

Known Evaluation::computed(const Value& value) {
  if (!computed_.contains(value)) compute(value.node());
  return computed_.at(value);
}

NamedTensors Evaluation::results() {
  for (const Node* node : in_order(graph_)) {  // In this order, no piece is built twice.
    for (const Value& value : node->results()) {
      if (!value.type().is_list) (*this)[value];
    }
  }
  NamedTensors all;
  for (const auto* results : {&graph_.outputs, &graph_.assignments}) {
    for (const auto& [name, value] : *results) all.push_back({name, (*this)[value]->tensor});
  }
  return all;
}

}  // namespace spool::check
