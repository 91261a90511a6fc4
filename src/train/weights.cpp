#include "train/weights.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/evaluate.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "ops/control.hpp"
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

/// The weights whose names match, or those of the nodes that read them.
std::set<const Node*> matching(const std::string& pattern, const Nodes& nodes) {
  const auto is_match = [&](const std::string& name) {
    return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  std::set<const Node*> found;
  for (const Node* node : nodes) {
    if (node->is(kWeight) && is_match(node->names[0])) found.insert(node);
    for (const Value& input : node->inputs) {
      if (input.node().is(kWeight) && is_match(node->source)) found.insert(&input.node());
    }
  }
  return found;
}

Nodes choose(const Nodes& nodes, const Nodes& candidates,
             const std::vector<std::string>& patterns) {
  if (candidates.empty()) fail("the model has no float weights to train");
  if (patterns.empty()) return candidates;
  std::set<const Node*> matched;
  for (const std::string& pattern : patterns) {
    std::set<const Node*> found = matching(pattern, nodes);
    std::erase_if(found,
                  [&](const Node* weight) { return std::ranges::count(candidates, weight) == 0; });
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

/// The graph with the weights that are `chosen` replaced, inside bodies too.
Graph replace_weights(const Graph& graph, const std::function<bool(const Node&)>& chosen,
                      const std::function<Value(const Node&)>& replacement) {
  const auto is_chosen = [&](const Value& x) { return x.node().is(kWeight) && chosen(x.node()); };
  const Graph lifted = rewrite(graph, [&](const Node& node) -> Replacement {
    return node.bodies.empty() ? Values{} : ops::lift(node, is_chosen);
  });
  return rewrite(lifted, [&](const Node& node) -> Replacement {
    return is_chosen(node.result()) ? replacement(node) : Value();
  });
}

bool are_equal(const Node& a, const Node& b) {
  const std::byte* bytes = a.tensor.bytes();
  return a.types == b.types && (bytes == b.tensor.bytes() ||
                                std::equal(bytes, bytes + a.tensor.byte_size(), b.tensor.bytes()));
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

std::map<std::string, Names> axes_of_weights(const Graph& graph) {
  std::map<std::string, Names> axes;
  for (const Node* node : in_order_throughout(graph)) {
    if (node->is(ops::kRename) && node->inputs[0].node().is(kWeight) &&
        ops::has_names(node->result()))
      axes.emplace(node->inputs[0].name(), ops::names_of(node->result()));
  }
  return axes;
}

std::vector<std::string> make_globals(Graph& graph, const std::vector<std::string>& patterns) {
  Nodes nodes = in_order_throughout(graph);
  std::set<const Node*> seen;
  std::erase_if(nodes, [&](const Node* node) { return !seen.insert(node).second; });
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
  for (const Node* weight : choose(nodes, candidates, patterns)) {
    names.push_back(weight->names[0]);
    changing.insert(weight);
  }

  std::set<std::string> taken;
  const auto changes = [&](const Node& node) { return changing.contains(&node); };
  graph = replace_weights(graph, changes, [&](const Node& node) {
    const std::string& name = node.names[0];
    if (name.starts_with("optimizer."))
      fail("weight {}: that name is kept for the optimiser's state", quote(name));
    if (!taken.insert(name).second) fail("two weights are called {}", quote(name));
    return global(name, node.tensor);
  });
  return names;
}

std::map<std::string, Parameter> store_parameters(Graph& graph) {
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
            : global(node.names[0], evaluate_once({transpose(constant(node.tensor), order)})[0]);
    parameters[node.names[0]] = {stored, ops::inverse(order)};
    return transpose(stored, ops::inverse(order));
  });
  return parameters;
}

Graph sharing_weights(const Graph& function, const Graph& model,
                      const std::map<std::string, Parameter>& parameters) {
  std::map<std::string, const Node*> originals;
  for (const Node* node : in_order_throughout(model)) {
    if (node->is(kWeight) && parameters.contains(node->names[0])) originals[node->names[0]] = node;
  }
  const auto is_shared = [&](const Node& node) { return originals.contains(node.names[0]); };
  return replace_weights(function, is_shared, [&](const Node& node) {
    const std::string& name = node.names[0];
    if (!are_equal(node, *originals.at(name))) fail("two weights are called {}", quote(name));
    return parameters.at(name).in_model_layout(parameters.at(name).stored).value;
  });
}

std::vector<NamedValue> statistics_updates(const Graph& graph) {
  std::vector<NamedValue> updates;
  std::set<std::string> updated;
  for (const Node* node : in_order_throughout(graph)) {
    for (std::size_t i = 0; node->op->inference != nullptr && i < node->op->statistics.size();
         ++i) {
      const Value& statistic = node->inputs[node->op->statistics[i]];
      if (!statistic.node().is(kGlobal) || !updated.insert(statistic.name()).second) {
        fail(
            "{}: its running statistics must be weights that only it updates, and {} is not; give "
            "each use of a batch norm its own, outside any branch or loop, or export it for "
            "inference",
            describe(node->op->name, node->source), quote(statistic.name()));
      }
      updates.push_back({statistic.name(), node->result(i + 1)});
    }
  }
  return updates;
}

Graph for_inference(const Graph& graph) {
  Graph result = run_throughout(graph, [](const Graph& each) {
    return rewrite(each, [](const Node& node) -> Replacement {
      return node.op->inference != nullptr ? node.op->inference(node) : Values{};
    });
  });
  std::erase_if(result.assignments,
                [](const NamedValue& to) { return to.name == ops::kRandomCalls; });
  return result;
}

}  // namespace spool::train
