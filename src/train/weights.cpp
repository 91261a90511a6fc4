#include "train/weights.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/evaluate.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "ops/views.hpp"

namespace spool::train {
namespace {

/// For each weight that is a running statistic, whether training updates it.
std::map<const Node*, bool> find_statistics(const Nodes& nodes) {
  std::map<const Node*, bool> statistics;
  for (const Node* node : nodes) {
    for (const std::size_t input : node->op->statistics) {
      const Node* source = &node->inputs[input].node();
      while (source->op->view != nullptr || source->op->scalar == ScalarOp::kCast)
        source = &source->inputs[0].node();
      statistics[source] |= node->op->inference != nullptr;
    }
  }
  return statistics;
}

bool matches(const std::string& pattern, const Node& weight, const Readers& readers) {
  const auto is_match = [&](const std::string& name) {
    return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  return is_match(weight.names[0]) ||
         std::ranges::any_of(readers.of(weight.result()), [&](const Node* reader) {
           return reader != nullptr && is_match(reader->source);
         });
}

Nodes choose(const Graph& graph, const Nodes& candidates,
             const std::vector<std::string>& patterns) {
  if (candidates.empty()) fail("the model has no float weights to train");
  if (patterns.empty()) return candidates;
  const Readers readers(graph);
  std::set<const Node*> matched;
  for (const std::string& pattern : patterns) {
    Nodes found = candidates;
    std::erase_if(found, [&](const Node* weight) { return !matches(pattern, *weight, readers); });
    if (found.empty()) {
      constexpr std::size_t kShown = 8;
      fail("the pattern {} matches no weight, and no node that reads one; the weights {} {}",
           quote(pattern), candidates.size() > kShown ? "end with" : "are",
           join(std::span(candidates).last(std::min(kShown, candidates.size())),
                [](const Node* weight) { return quote(weight->names[0]); }));
    }
    matched.insert(found.begin(), found.end());
  }
  Nodes chosen = candidates;
  std::erase_if(chosen, [&](const Node* weight) { return !matched.contains(weight); });
  return chosen;
}

/// The weights that a branch's or a loop's bodies read, at any depth.
Nodes weights_inside(const Node& owner) {
  Nodes weights;
  for (const Graph& body : owner.bodies) {
    for (const Node* node : in_order(body)) {
      if (node->is(kWeight)) weights.push_back(node);
      for (const Node* inner : weights_inside(*node)) weights.push_back(inner);
    }
  }
  return weights;
}

/// The transposition that every reader of a value is, or else the identity.
Ints shared_order(const Value& value, const Nodes& readers) {
  std::set<Ints> orders;
  for (const Node* reader : readers) {
    const bool transposes = reader != nullptr && reader->is(ops::kTranspose);
    orders.insert(transposes ? reader->attributes.integers("order") : ops::all_axes(value.rank()));
  }
  return orders.size() == 1 ? *orders.begin() : ops::all_axes(value.rank());
}

}  // namespace

std::vector<std::string> make_globals(Graph& graph, const std::vector<std::string>& patterns) {
  Nodes nodes = in_order(graph);
  std::map<const Node*, const Node*> owners;
  for (const Node* owner : in_order(graph)) {
    for (const Node* weight : weights_inside(*owner)) {
      if (owners.emplace(weight, owner).second) nodes.push_back(weight);
    }
  }
  const std::map<const Node*, bool> statistics = find_statistics(nodes);
  Nodes candidates;
  std::set<const Node*> changing;
  for (const Node* node : nodes) {
    if (!node->is(kWeight) || !is_float(node->types[0].dtype)) continue;
    if (statistics.contains(node) && statistics.at(node)) changing.insert(node);
    // Exporters keep an epsilon or an exponent as an initialiser without axes, so one of those
    // trains only if a pattern is its very name.
    const bool is_meant =
        node->types[0].rank() > 0 || std::ranges::count(patterns, node->names[0]) > 0;
    if (!statistics.contains(node) && is_meant) candidates.push_back(node);
  }
  std::vector<std::string> names;
  for (const Node* weight : choose(graph, candidates, patterns)) {
    if (owners.contains(weight)) {
      fail("weight {} is read inside {}, which has no gradient; leave it out of `trainable`",
           quote(weight->names[0]), describe(owners[weight]->op->name, owners[weight]->source));
    }
    names.push_back(weight->names[0]);
    changing.insert(weight);
  }

  std::set<std::string> taken;
  graph = rewrite(graph, [&](const Node& node) -> Replacement {
    if (!changing.contains(&node)) return {};
    const std::string& name = node.names[0];
    if (name.starts_with("optimizer."))
      fail("weight {}: that name is kept for the optimiser's state", quote(name));
    if (!taken.insert(name).second) fail("two weights are called {}", quote(name));
    return global(name, node.tensor);
  });
  return names;
}

std::vector<Parameter> store_parameters(Graph& graph, const std::vector<std::string>& names) {
  const Readers readers(graph);
  std::map<std::string, Parameter> parameters;
  graph = rewrite(graph, [&](const Node& node) -> Replacement {
    if (node.is(ops::kTranspose))
      return transpose(node.inputs[0], node.attributes.integers("order"));
    if (!node.is(kGlobal)) return {};
    const Ints order = shared_order(node.result(), readers.of(node.result()));
    const Value stored =
        std::ranges::is_sorted(order)
            ? node.result()
            : global(node.names[0], evaluate({transpose(constant(node.tensor), order)})[0]);
    parameters[node.names[0]] = {stored, ops::inverse(order)};
    return transpose(stored, ops::inverse(order));
  });
  std::vector<Parameter> wanted;
  for (const std::string& name : names) {
    if (parameters.contains(name)) wanted.push_back(parameters.at(name));
  }
  return wanted;
}

std::vector<NamedValue> statistics_updates(const Graph& graph) {
  std::vector<NamedValue> updates;
  std::set<std::string> updated;
  for (const Node* node : in_order(graph)) {
    for (std::size_t i = 0; node->op->inference != nullptr && i < node->op->statistics.size();
         ++i) {
      const Value& statistic = node->inputs[node->op->statistics[i]];
      if (!statistic.node().is(kGlobal) || !updated.insert(statistic.name()).second) {
        fail(
            "{}: its running statistics must be weights that only it updates, and {} is not; give "
            "each use of a batch norm its own, or export it for inference",
            describe(node->op->name, node->source), quote(statistic.name()));
      }
      updates.push_back({statistic.name(), node->result(i + 1)});
    }
  }
  return updates;
}

Graph for_inference(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    return node.op->inference != nullptr ? node.op->inference(node) : Values{};
  });
}

}  // namespace spool::train
