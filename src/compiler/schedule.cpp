#include "compiler/schedule.hpp"

#include <algorithm>
#include <string_view>

#include "compiler/lifetimes.hpp"

namespace spool {
namespace {

/// By the name of a global.
using LastReads = std::unordered_map<std::string_view, std::size_t>;

/// For each global, the position of the last node that reads it, leaving out `ignored` ones.
LastReads last_reads(const Nodes& nodes, const Owners& owners, const NodeTable<bool>& ignored) {
  LastReads last;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (ignored.get(nodes[at])) continue;
    for (const Value& input : nodes[at]->inputs) {
      if (const Value& held = owners.of(input); held.node().is(kGlobal)) last[held.name()] = at;
    }
  }
  return last;
}

/// The last of each node.
NodeTable<std::size_t> positions(const Nodes& nodes) {
  NodeTable<std::size_t> position;
  for (std::size_t at = 0; at < nodes.size(); ++at) position[nodes[at]] = at;
  return position;
}

/// The position of the last branch or loop. A call can be cancelled in a loop, and must not have
/// assigned a global by then.
std::size_t last_body(const Nodes& nodes) {
  std::size_t last = 0;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (!nodes[at]->bodies.empty()) last = at;
  }
  return last;
}

/// Moves each update, a launch whose results are only assigned, to its best place.
Nodes place_updates(const Graph& graph, const Owners& owners, const Nodes& nodes) {
  NodeTable<bool> is_update;
  for (const auto& [name, value] : graph.assignments)
    is_update[&value.node()] = value.node().op->primitive != nullptr;
  for (const Node* node : nodes) {
    for (const Value& input : node->inputs) is_update[&input.node()] = false;
  }
  const NodeTable<std::size_t> position = positions(nodes);
  std::size_t outputs_done = last_body(nodes);
  for (const auto& [name, value] : graph.outputs) {
    is_update[&value.node()] = false;
    outputs_done = std::max(outputs_done, position.get(&value.node()));
  }

  LastReads last_read = last_reads(nodes, owners, is_update);
  NodeTable<std::size_t> after;
  for (const auto& [name, value] : graph.assignments) {
    if (!is_update.get(&value.node())) continue;
    std::size_t& earliest = after[&value.node()];
    earliest = std::max({earliest, outputs_done, last_read[name]});
    for (const Value& input : value.node().inputs)
      earliest = std::max(earliest, position.get(&input.node()));
  }
  std::vector<std::pair<std::size_t, std::size_t>> places;  // The new one, and the old.
  for (std::size_t at = 0; at < nodes.size(); ++at)
    places.emplace_back(is_update.get(nodes[at]) ? 2 * after.get(nodes[at]) + 1 : 2 * at, at);
  std::ranges::sort(places);
  Nodes placed;
  for (const auto& [place, at] : places) placed.push_back(nodes[at]);
  return placed;
}

}  // namespace

NodeOrder::NodeOrder(const Graph& graph) : nodes(in_order(graph)) {
  const Owners owners(nodes);
  nodes = recompute_cheap(graph, owners, reduce_early(graph, owners, nodes));
  if (graph.assignments.empty()) return;
  nodes = place_updates(graph, owners, nodes);

  const NodeTable<std::size_t> position = positions(nodes);
  LastReads last_read = last_reads(nodes, owners, {});
  for (const auto* results : {&graph.outputs, &graph.assignments}) {
    for (const auto& [name, value] : *results) {
      if (const Value& held = owners.of(value); held.node().is(kGlobal))
        last_read[held.name()] = nodes.size();
    }
  }
  const std::size_t loops_done = last_body(nodes);
  for (const auto& [name, value] : graph.assignments) {
    if (value.node().op->primitive != nullptr &&
        std::max(last_read[name], loops_done) <= position.get(&value.node()))
      direct_assignments.emplace(value, name);
  }
}

}  // namespace spool
