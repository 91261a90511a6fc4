#include "compiler/schedule.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace spool {
namespace {

/// The node whose buffer a value is a view of.
const Node& owner(const Value& value) {
  const Node* node = &value.node();
  while (node->op->view != nullptr) node = &node->inputs[0].node();
  return *node;
}

/// For each global, the position of the last node that reads it, leaving out `ignored` ones.
std::map<std::string, std::size_t> last_reads(const Nodes& nodes,
                                              const std::unordered_set<const Node*>& ignored) {
  std::map<std::string, std::size_t> last;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (ignored.contains(nodes[at])) continue;
    for (const Value& input : nodes[at]->inputs) {
      if (owner(input).is(kGlobal)) last[owner(input).names[0]] = at;
    }
  }
  return last;
}

std::unordered_map<const Node*, std::size_t> positions(const Nodes& nodes) {
  std::unordered_map<const Node*, std::size_t> position;
  for (const Node* node : nodes) position.emplace(node, position.size());
  return position;
}

/// Moves each update, a launch whose results are only assigned, to its best place.
Nodes place_updates(const Graph& graph) {
  Nodes nodes = in_order(graph);
  std::unordered_set<const Node*> updates;
  for (const auto& [name, value] : graph.assignments) {
    if (value.node().op->primitive != nullptr) updates.insert(&value.node());
  }
  for (const Node* node : nodes) {
    for (const Value& input : node->inputs) updates.erase(&input.node());
  }
  std::unordered_map<const Node*, std::size_t> position = positions(nodes);
  std::size_t outputs_done = 0;
  for (const auto& [name, value] : graph.outputs) {
    updates.erase(&value.node());
    outputs_done = std::max(outputs_done, position[&value.node()]);
  }

  std::map<std::string, std::size_t> last_read = last_reads(nodes, updates);
  std::unordered_map<const Node*, std::size_t> after;
  for (const auto& [name, value] : graph.assignments) {
    if (!updates.contains(&value.node())) continue;
    std::size_t& earliest = after[&value.node()];
    earliest = std::max({earliest, outputs_done, last_read[name]});
    for (const Value& input : value.node().inputs)
      earliest = std::max(earliest, position[&input.node()]);
  }
  std::ranges::stable_sort(nodes, {}, [&](const Node* node) {
    return updates.contains(node) ? 2 * after[node] + 1 : 2 * position[node];
  });
  return nodes;
}

}  // namespace

Schedule::Schedule(const Graph& graph) : nodes(place_updates(graph)) {
  std::unordered_map<const Node*, std::size_t> position = positions(nodes);
  std::map<std::string, std::size_t> last_read = last_reads(nodes, {});
  for (const auto* results : {&graph.outputs, &graph.assignments}) {
    for (const auto& [name, value] : *results) {
      if (owner(value).is(kGlobal)) last_read[owner(value).names[0]] = nodes.size();
    }
  }
  for (const auto& [name, value] : graph.assignments) {
    if (value.node().op->primitive != nullptr && last_read[name] <= position[&value.node()]) {
      direct_assignments.emplace(value, name);
    }
  }
}

}  // namespace spool
