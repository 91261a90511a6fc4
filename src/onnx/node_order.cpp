#include "onnx/node_order.hpp"

#include <set>
#include <unordered_map>
#include <utility>

namespace spool::onnx {
namespace {

using NameViews = std::set<std::string_view>;

/// Its inputs, and what its graphs read from around them.
NameViews names_read(const NodeProto& node) {
  NameViews names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, data] : node.attributes) {
    const auto* graph = std::get_if<Subgraph>(&data);
    if (graph == nullptr) continue;
    NameViews outer;
    for (const NodeProto& inner : (*graph)->nodes) outer.merge(names_read(inner));
    for (const ValueInfo& output : (*graph)->outputs) outer.insert(output.name);
    for (const ValueInfo& input : (*graph)->inputs) outer.erase(input.name);
    for (const Initializer& initializer : (*graph)->initializers) outer.erase(initializer.name);
    for (const NodeProto& inner : (*graph)->nodes) {
      for (const std::string& output : inner.outputs) outer.erase(output);
    }
    names.merge(outer);
  }
  names.erase("");
  return names;
}

}  // namespace

std::vector<NodeProto> in_dependency_order(std::vector<NodeProto> nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers.emplace(output, i);
  }
  std::vector<std::size_t> order;
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<std::size_t, NameViews>> path;  // Each with the names still to follow.
  const auto enter = [&](std::size_t node) {
    if (!seen[node]) path.emplace_back(node, names_read(nodes[node]));
    seen[node] = true;
  };
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    for (enter(root); !path.empty();) {
      auto& [node, names] = path.back();
      if (names.empty()) {
        order.push_back(node);
        path.pop_back();
      } else if (const auto found = producers.find(names.extract(names.begin()).value());
                 found != producers.end()) {
        enter(found->second);
      }
    }
  }
  std::vector<NodeProto> sorted;
  for (const std::size_t node : order) sorted.push_back(std::move(nodes[node]));
  return sorted;
}

}  // namespace spool::onnx
