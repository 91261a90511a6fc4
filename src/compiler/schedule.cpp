#include "compiler/schedule.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/lifetimes.hpp"

namespace spool {
namespace {

/// For each global, the position of the last node that reads it, leaving out `ignored` ones.
std::map<std::string, std::size_t> last_reads(const Nodes& nodes,
                                              const std::unordered_set<const Node*>& ignored) {
  std::map<std::string, std::size_t> last;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (ignored.contains(nodes[at])) continue;
    for (const Value& input : nodes[at]->inputs) {
      if (const Value held = owner(input); held.node().is(kGlobal)) last[held.name()] = at;
    }
  }
  return last;
}

/// The last of each node.
std::unordered_map<const Node*, std::size_t> positions(const Nodes& nodes) {
  std::unordered_map<const Node*, std::size_t> position;
  for (std::size_t at = 0; at < nodes.size(); ++at) position[nodes[at]] = at;
  return position;
}

/// Moves each update, a launch whose results are only assigned, to its best place.
Nodes place_updates(const Graph& graph, const Nodes& nodes) {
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
  std::multimap<std::size_t, const Node*> places;
  for (std::size_t at = 0; at < nodes.size(); ++at)
    places.emplace(updates.contains(nodes[at]) ? 2 * after[nodes[at]] + 1 : 2 * at, nodes[at]);
  Nodes placed;
  for (const auto& [place, node] : places) placed.push_back(node);
  return placed;
}

}  // namespace

NodeOrder::NodeOrder(const Graph& graph)
    : nodes(place_updates(graph, recompute_cheap(graph, reduce_early(graph, in_order(graph))))) {
  std::unordered_map<const Node*, std::size_t> position = positions(nodes);
  std::map<std::string, std::size_t> last_read = last_reads(nodes, {});
  for (const auto* results : {&graph.outputs, &graph.assignments}) {
    for (const auto& [name, value] : *results) {
      if (const Value held = owner(value); held.node().is(kGlobal))
        last_read[held.name()] = nodes.size();
    }
  }
  for (const auto& [name, value] : graph.assignments) {
    if (value.node().op->primitive != nullptr && last_read[name] <= position[&value.node()]) {
      direct_assignments.emplace(value, name);
    }
  }
}

}  // namespace spool
