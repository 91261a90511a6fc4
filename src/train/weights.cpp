#include "train/weights.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/evaluate.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "ops/control.hpp"
#include "ops/views.hpp"
#include "train/constants.hpp"
#include "train/names.hpp"

namespace spool::train {
namespace {

/// The weights that are running statistics, and that training updates.
std::set<const Node*> updated_statistics(const Uses& uses) {
  std::set<const Node*> statistics;
  for (const Node* node : uses.nodes()) {
    if (node->op->inference == nullptr) continue;
    for (const std::size_t input : node->op->statistics)
      statistics.insert(&origin(node->inputs[input]).node());
  }
  return statistics;
}

/// The weights that the optimiser changes. A constant is one only if a pattern is its very name.
Nodes choose_weights(const Graph& graph, const Uses& uses, const std::set<const Node*>& statistics,
                     const std::vector<std::string>& patterns, const onnx::WeightNotes& notes) {
  const auto constants = find_constants(graph, uses, notes.constants);
  const auto excuse = [&](const Node& weight) -> std::string {
    if (statistics.contains(&weight)) return "is a running statistic that its batch norm updates";
    if (!constants.contains(&weight) || std::ranges::count(patterns, weight.names[0]) > 0)
      return "";
    return fmt::format("seems to be {}; it trains only if a pattern is its very name",
                       constants.at(&weight));
  };
  if (uses.weights().empty()) fail("the model has no float weights to train");
  Nodes candidates = uses.weights();
  std::erase_if(candidates, [&](const Node* weight) { return !excuse(*weight).empty(); });
  if (candidates.empty()) {
    const Node& last = *uses.weights().back();
    fail("the model has no float weights to train, but such as {}, which {}", quote(last.names[0]),
         excuse(last));
  }
  return patterns.empty() ? candidates : matching(patterns, candidates, uses, notes, excuse);
}

bool are_equal(const Node& a, const Node& b) {
  const std::byte* bytes = a.tensor.bytes();
  return a.types == b.types && (bytes == b.tensor.bytes() ||
                                std::equal(bytes, bytes + a.tensor.byte_size(), b.tensor.bytes()));
}

/// The transposition that every reader of a value is, or else the identity.
Ints shared_order(const Value& value, std::span<const Node* const> readers) {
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

std::vector<std::string> make_globals(Graph& graph, const std::vector<std::string>& patterns,
                                      const onnx::WeightNotes& notes) {
  const Uses uses(graph);
  std::set<const Node*> changing = updated_statistics(uses);
  std::vector<std::string> names;
  for (const Node* weight : choose_weights(graph, uses, changing, patterns, notes)) {
    names.push_back(weight->names[0]);
    changing.insert(weight);
  }

  std::set<std::string> taken;
  const auto changes = [&](const Node& node) { return changing.contains(&node); };
  graph = replace_weights(graph, changes, [&](const Node& node) {
    const std::string& name = node.names[0];
    if (name.starts_with(kOptimizerPrefix))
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
            spool::describe(node->op->name, node->source), quote(statistic.name()));
      }
      updates.push_back({statistic.name(), node->result(i + 1)});
    }
  }
  return updates;
}

}  // namespace spool::train
