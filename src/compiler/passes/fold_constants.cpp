#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/evaluate.hpp"
#include "compiler/originals.hpp"
#include "compiler/passes.hpp"
#include "core/checked.hpp"
#include "ops/views.hpp"
#include "primitives/matmul.hpp"

namespace spool::passes {
namespace {

/// The elements of a constant that is small enough to copy without a thought.
constexpr std::int64_t kSmall = 64;

std::int64_t largest_result(const Node& node) {
  std::int64_t largest = 0;
  for (const Type& type : node.types) largest = std::max(largest, type.count().value());
  return largest;
}

/// The constants that are computed in f64 only to be rounded, and all that they are computed from.
std::unordered_set<const Node*> rounded_tables(const Graph& graph) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 22;
  const auto is_wide = [](const Value& value) { return value.dtype() == DType::kF64; };
  std::unordered_set<const Node*> tables;
  const Nodes nodes = in_order(graph);
  for (const Node* node : Nodes(nodes.rbegin(), nodes.rend())) {
    if (node->is_constant && std::ranges::any_of(node->inputs, is_wide) &&
        std::ranges::none_of(node->results(), is_wide) && largest_result(*node) <= kLargest)
      tables.insert(node);
    if (!tables.contains(node)) continue;
    for (const Value& input : node->inputs) tables.insert(&input.node());
  }
  return tables;
}

/// What has been folded, by what it was computed from.
struct Folded {
  Originals originals;
  std::unordered_map<Value, Value> constants;
};

thread_local std::size_t folding_sharers = 0;
thread_local Folded shared_folds;

/// A constant for each value.
Values constants_for(const Values& values, Folded& folded) {
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  graph = rewrite(graph, [&](const Node& node) { return folded.originals.find_or_add(node); });
  Values fresh;
  for (const auto& [name, value] : graph.outputs) {
    if (!folded.constants.contains(value)) fresh.push_back(value);
  }
  std::vector<Tensor> tensors;
  if (!fresh.empty()) with_context("folding constants", [&] { tensors = evaluate_once(fresh); });
  for (std::size_t i = 0; i < fresh.size(); ++i)
    folded.constants.emplace(fresh[i], constant(tensors[i]));
  Values constants;
  for (const auto& [name, value] : graph.outputs) constants.push_back(folded.constants.at(value));
  return constants;
}

/// The most elements that a folded constant may have. A few nodes that each double their input
/// could ask for any amount, so it follows from what the graph really holds.
std::uint64_t most_to_fold(const Nodes& nodes) {
  constexpr std::uint64_t kForAnyGraph = std::uint64_t{1} << 24;
  std::uint64_t most = kForAnyGraph;
  for (const Node* node : nodes) {
    if (!node->is_literal()) continue;
    const auto packed = static_cast<std::uint64_t>(node->tensor.count() * primitives::kPanel);
    most = saturating_add(most, packed);
  }
  return most;
}

/// Folds each constant node that `is_worthwhile`, if its inputs are folded and it is not huge.
Graph fold(const Graph& graph, const std::function<bool(const Node&)>& is_worthwhile) {
  NodeTable<bool> known;
  const auto is_known = [&](const Node* node) { return known.get(node); };
  Nodes computed;
  const Nodes nodes = in_order(graph);
  const std::uint64_t most = most_to_fold(nodes);
  const auto is_folded = [&](const Value& input) { return is_known(&input.node()); };
  for (const Node* node : nodes) {
    if (node->is_constant && std::ranges::all_of(node->inputs, is_folded) &&
        std::cmp_less_equal(largest_result(*node), most) && is_worthwhile(*node)) {
      known[node] = true;
      if (!node->is_literal()) computed.push_back(node);
    }
  }
  if (computed.empty()) return graph;

  const Readers readers(graph);
  const auto is_needed = [&](const Value& result) {
    return !std::ranges::all_of(readers.of(result), is_known);
  };
  Values frontier;
  for (const Node* node : computed) {
    const Values results = node->results();
    if (std::ranges::any_of(results, is_needed))
      frontier.insert(frontier.end(), results.begin(), results.end());
  }

  NodeTable<Values> folded;
  Folded own;
  const Values constants = constants_for(frontier, folding_sharers > 0 ? shared_folds : own);
  for (std::size_t i = 0; i < frontier.size(); ++i)
    folded[&frontier[i].node()].push_back(constants[i]);
  return Rewriter().run(
      graph, [&](const Node& old, const Rewriter&) -> Replacement { return folded.get(&old); });
}

}  // namespace

SharedFolding::SharedFolding() { ++folding_sharers; }

SharedFolding::~SharedFolding() {
  if (--folding_sharers == 0) shared_folds = {};
}

Graph fold_constants(const Graph& graph) {
  return fold(graph, [](const Node& node) {
    if (node.is_literal() || largest_result(node) <= kSmall) return true;
    if (node.is(ops::kBroadcast)) return false;  // It costs nothing as it is.
    std::int64_t inputs = 0;
    for (const Value& input : node.inputs) inputs += input.type().count().value();
    return largest_result(node) / primitives::kPanel <= inputs;  // Packing may grow that much.
  });
}

Graph fold_rounded_tables(const Graph& graph) {
  const std::unordered_set<const Node*> tables = rounded_tables(graph);
  if (tables.empty()) return graph;
  return fold(graph, [&](const Node& node) { return tables.contains(&node); });
}

Graph fold_small_constants(const Graph& graph) {
  return fold(graph, [](const Node& node) {
    return largest_result(node) <= kSmall && !node.is(ops::kBroadcast);
  });
}

}  // namespace spool::passes
