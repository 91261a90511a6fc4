#include "onnx/excerpt.hpp"

#include <algorithm>
#include <utility>

namespace spool::onnx {
namespace {

/// The names of a node and of those inside it, and of the values that they read.
void note_names(Proto& node, NameSet& names, NameSet& reads) {
  const std::vector<std::string> outputs = node.texts(kNodeOutput);
  const std::string name = node.text(kNodeName);
  names.insert(name.empty() && !outputs.empty() ? outputs[0] : name);
  for (const std::string& input : node.texts(kNodeInput)) reads.insert(input);
  for (Proto* attribute : node.all(kNodeAttribute)) {
    for (Proto* graph : attribute->all(kAttributeGraph)) {
      for (Proto* inner : graph->all(kGraphNode)) note_names(*inner, names, reads);
      for (Proto* output : graph->all(kGraphOutput)) reads.insert(output->text(kValueName));
    }
  }
}

Proto& add_port(Proto& graph, Field field, const std::string& name) {
  Proto& port = graph.add(field, {});
  port.add(kValueName, name);
  return port;
}

Type type_of(const Tensor& tensor) { return Type::of(tensor.dtype(), tensor.shape()); }

bool is_like_a_shape(const Tensor& tensor) {
  return tensor.dtype() == DType::kI64 && tensor.rank() <= 1 &&
         tensor.count() <= static_cast<std::int64_t>(kMaxRank);
}

}  // namespace

Excerpts::Excerpts(Proto model) : model_(std::move(model)) {
  Proto& graph = model_[kModelGraph];
  for (Proto* input : graph.all(kGraphInput)) inputs_.insert(input->text(kValueName));
  for (Proto* output : graph.all(kGraphOutput)) outputs_.insert(output->text(kValueName));
  for (Proto* proto : graph.all(kGraphNode)) {
    Node& node = nodes_.emplace_back();
    note_names(*proto, node.names, node.reads);
    read_.insert(node.reads.begin(), node.reads.end());
    node.outputs = proto->texts(kNodeOutput);
    std::erase(node.outputs, "");
    for (const std::string& output : node.outputs) producers_[output] = nodes_.size() - 1;
  }

  NameSet varying = inputs_;
  for (Proto* tensor : graph.all(kGraphInitializer)) varying.erase(tensor->text(kTensorName));
  const auto varies = [&](const std::string& name) { return varying.contains(name); };
  // More than one round is needed only if the nodes are out of order.
  for (std::size_t known = 0; std::exchange(known, varying.size()) != varying.size();) {
    for (Node& node : nodes_) {
      node.is_constant = std::ranges::none_of(node.reads, varies);
      if (!node.is_constant) varying.insert(node.outputs.begin(), node.outputs.end());
    }
  }
}

Excerpts::Selection Excerpts::find(std::span<const std::string> nodes,
                                   std::string_view value) const {
  Selection found;
  if (const auto producer = producers_.find(value); producer != producers_.end())
    found.insert(producer->second);
  for (const std::string& wanted : nodes) {
    const auto is_it = [&](const std::string& name) {
      return wanted == name || wanted.starts_with(name + "/");
    };
    for (std::size_t i = 0; i < size(); ++i) {
      if (std::ranges::any_of(nodes_[i].names, is_it)) found.insert(i);
    }
  }
  return found;
}

NameSet Excerpts::read_by(const Selection& nodes) const {
  NameSet reads;
  for (const std::size_t i : nodes) reads.insert(nodes_[i].reads.begin(), nodes_[i].reads.end());
  return reads;
}

bool Excerpts::comes_from(const std::string& value, const Selection& nodes) const {
  return producers_.contains(value) && nodes.contains(producers_.at(value));
}

NameSet Excerpts::outputs_of(const Selection& nodes) const {
  const NameSet reads = read_by(nodes);
  NameSet outputs;
  for (const std::size_t i : nodes) {
    for (const std::string& name : nodes_[i].outputs) {
      if (outputs_.contains(name) || (read_.contains(name) && !reads.contains(name)))
        outputs.insert(name);
    }
  }
  return outputs;
}

Excerpts::Selection Excerpts::around(const Selection& nodes, std::size_t before,
                                     std::size_t after) const {
  // Adds what `next` gives for the nodes that were added last, so many times.
  const auto grown = [](Selection all, std::size_t steps, const auto& next) {
    for (Selection latest = all; steps > 0 && !latest.empty(); --steps) {
      latest = next(latest);
      std::erase_if(latest, [&](std::size_t i) { return !all.insert(i).second; });
    }
    return all;
  };
  const auto producers = [&](const Selection& of) {
    Selection found;
    for (const std::string& name : read_by(of)) {
      if (producers_.contains(name)) found.insert(producers_.at(name));
    }
    return found;
  };
  const auto constants = [&](const Selection& of) {
    Selection found = producers(of);
    std::erase_if(found, [&](std::size_t i) { return !nodes_[i].is_constant; });
    return found;
  };
  const auto readers = [&](const Selection& of) {
    const auto is_theirs = [&](const std::string& name) { return comes_from(name, of); };
    Selection found;
    for (std::size_t i = 0; i < size(); ++i) {
      if (std::ranges::any_of(nodes_[i].reads, is_theirs)) found.insert(i);
    }
    return found;
  };
  Selection all = grown(nodes, before, producers);
  all.merge(grown(nodes, after, readers));
  return grown(all, size(), constants);
}

Excerpts::Selection Excerpts::without(std::size_t node) const {
  Selection rest;
  for (std::size_t i = 0; i < size(); ++i) {
    if (i != node && !nodes_[i].is_constant) rest.insert(i);
  }
  return around(rest, 0, 0);
}

Proto Excerpts::giving_border(const Selection& nodes) const {
  NameSet border = outputs_of(nodes);
  for (const std::string& name : read_by(nodes)) {
    if (producers_.contains(name) && !comes_from(name, nodes)) border.insert(name);
  }
  Proto model = model_;
  model[kModelGraph].erase(kGraphOutput);
  for (const std::string& name : border) add_port(model[kModelGraph], kGraphOutput, name);
  return model;
}

Proto Excerpts::excerpt(const Selection& nodes, const NamedTensors& values,
                        NamedTensors& fed) const {
  const NameSet reads = read_by(nodes);
  Proto model = model_;
  Proto& graph = model[kModelGraph];
  std::size_t place = 0;
  graph.erase(kGraphNode, [&](Proto&) { return !nodes.contains(place++); });
  const auto is_unread = [&](Field name) {
    return [&reads, name](Proto& each) { return !reads.contains(each.text(name)); };
  };
  graph.erase(kGraphInput, is_unread(kValueName));
  graph.erase(kGraphInitializer, is_unread(kTensorName));
  graph.erase(kGraphValueInfo);
  graph.erase(kGraphOutput);

  for (const std::string& name : reads) {
    const Tensor* tensor = values.find(name);
    if (tensor == nullptr || comes_from(name, nodes)) continue;
    if (!has_input(name) && (is_like_a_shape(*tensor) || !producers_.contains(name))) {
      erase_initializers(graph, {name});
      add_initializer(model, name, *tensor);
      continue;
    }
    if (!has_input(name)) declare(add_port(graph, kGraphInput, name), type_of(*tensor));
    fed.push_back({name, *tensor});
  }
  for (const std::string& name : outputs_of(nodes))
    declare(add_port(graph, kGraphOutput, name), type_of(values.get(name)));
  return model;
}

}  // namespace spool::onnx
