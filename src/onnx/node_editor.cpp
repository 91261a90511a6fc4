#include "onnx/node_editor.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace spool::onnx {

NodeEditor::NodeEditor(Proto& model, Scope& scope) : model_(model), scope_(scope) {
  for (Proto* graph : graphs_of(model)) {
    for (Proto* node : graph->all(kGraphNode)) {
      for (const std::string& output : node->texts(kNodeOutput)) makers_.emplace(output, node);
    }
  }
  for (Proto* tensor : tensors_of(model)) reserve(tensor->text(kTensorName));
}

std::string NodeEditor::add(const Ints& numbers) {
  std::string name = unused();
  const Tensor tensor = view(numbers, {std::ssize(numbers)}).clone();
  add_initializer(model_, name, tensor);
  scope_.define(name, constant(tensor));
  return name;
}

std::string NodeEditor::add(const std::string& op_type, const std::vector<std::string>& inputs,
                            std::optional<std::int64_t> axis) {
  std::string name = unused();
  NodeProto node{name, op_type, inputs, {name}, {}};
  Proto& added = model_[kModelGraph].add(kGraphNode, make_node(op_type, inputs, name), &maker());
  if (axis) {
    node.attributes["axis"] = *axis;
    added.add(kNodeAttribute, make_attribute("axis", *axis));
  }
  convert(node);
  return name;
}

std::string NodeEditor::first_size(const std::string& name) {
  return add("Gather", {add("Shape", {name}), add({0})});
}

std::string NodeEditor::with_size(const std::string& shape, std::int64_t position,
                                  const std::string& size) {
  Ints order(static_cast<std::size_t>(scope_.find(shape).size(0).value()));
  std::iota(order.begin(), order.end(), 0);
  order[resolve_axis(position, order.size())] = std::ssize(order);
  return add("Gather", {add("Concat", {shape, size}, 0), add(order)});
}

void NodeEditor::give(std::size_t slot, const std::string& name) {
  released_.push_back(std::exchange(node_.inputs[slot], name));
  maker().all(kNodeInput)[slot]->become(name);
}

void NodeEditor::turn_into_reshape(const std::string& shape) {
  node_.op_type = "Reshape";
  node_.attributes.clear();
  node_.inputs.resize(2);
  maker().set(kNodeOpType, node_.op_type);
  maker().erase(kNodeAttribute);
  if (maker().all(kNodeInput).size() < 2) maker().add(kNodeInput, {});
  give(1, shape);
}

void NodeEditor::convert(const NodeProto& node) {
  scope_.run({{node}, {}, {}, {}});
  scope_.context.problems.refuse_any();
}

Proto& NodeEditor::maker() {
  const auto is_named = [](const std::string& name) { return !name.empty(); };
  const auto output = std::ranges::find_if(node_.outputs, is_named);
  if (output == node_.outputs.end()) fail("it has no output");
  return *makers_.at(*output);
}

std::string NodeEditor::unused() {
  std::string name = fmt::format("batch.{}", added_++);
  while (!makers_.emplace(name, nullptr).second) name += "_";
  return name;
}

}  // namespace spool::onnx
