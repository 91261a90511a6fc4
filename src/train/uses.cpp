#include "train/uses.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "train/pattern.hpp"

namespace spool::train {
namespace {

/// What a pattern may call a weight: its own name, its module's for it, and then those of the nodes
/// that read it.
Names aliases(const Node& weight, const Uses& uses, const onnx::WeightNotes& notes) {
  Names names{weight.names[0]};
  if (const auto found = notes.module_names.find(names[0]); found != notes.module_names.end())
    names.insert(names.end(), found->second.begin(), found->second.end());
  for (const Use& use : uses.of(weight.result())) {
    if (use.reader == nullptr) continue;
    for (const Node* node = use.reader; node != &weight && !node->inputs.empty();
         node = &node->inputs[node == use.reader ? use.input : 0].node()) {
      if (!node->source.empty() && node->source != names.back()) names.push_back(node->source);
    }
  }
  return names;
}

/// For the few weights that come nearest to the pattern, the name that does. Later ones first,
/// since it is the end of a model that is tuned most.
Names nearest(std::string_view pattern, const Nodes& weights,
              const std::unordered_map<const Node*, Names>& aliases) {
  constexpr std::size_t kShown = 4;
  const auto how_far = [&](const std::string& name) { return distance(pattern, name); };
  std::multimap<std::size_t, std::string> ranked;
  for (const Node* weight : Nodes(weights.rbegin(), weights.rend())) {
    const std::string best = std::ranges::min(aliases.at(weight), {}, how_far);
    ranked.emplace(how_far(best), best);
  }
  Names names;
  for (const auto& [far, name] : ranked) {
    if (names.size() < kShown && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

bool passes_on(const Node& node) {
  return node.op->view != nullptr ||
         (node.op->scalar == ScalarOp::kCast && is_float(node.types[0].dtype) &&
          is_float(node.inputs[0].dtype()));
}

Value origin(Value value) {
  while (passes_on(value.node())) value = Value(value.node().inputs[0]);
  return value;
}

Uses::Uses(const Graph& graph) : nodes_(in_order_throughout(graph)) {
  std::unordered_set<const Node*> seen;
  std::erase_if(nodes_, [&](const Node* node) { return !seen.insert(node).second; });
  const auto add_results = [&](const Graph& each) {
    for (const auto& [name, value] : each.outputs) direct_[value].push_back({value, nullptr, 0});
  };
  for (const Node* node : nodes_) {
    if (node->is(kWeight) && is_float(node->types[0].dtype)) weights_.push_back(node);
    for (std::size_t i = 0; i < node->inputs.size(); ++i)
      direct_[node->inputs[i]].push_back({node->inputs[i], node, i});
    std::ranges::for_each(node->bodies, add_results);
  }
  add_results(graph);
}

std::vector<Use> Uses::of(const Value& value, bool (*through)(const Node&)) const {
  std::vector<Use> ends;
  std::unordered_set<Value> seen{value};
  for (Values open{value}; !open.empty();) {
    const auto found = direct_.find(open.back());
    open.pop_back();
    if (found == direct_.end()) continue;
    for (const Use& use : found->second) {
      if (use.reader == nullptr || (use.reader->bodies.empty() && !through(*use.reader))) {
        ends.push_back(use);
        continue;
      }
      Values inside;
      for (const Graph& body : use.reader->bodies)
        inside.insert(inside.end(), body.inputs.begin(), body.inputs.end());
      const Value next = inside.empty() ? use.reader->result() : inside[use.input];
      if (seen.insert(next).second) open.push_back(next);
      // What a loop carries is also its result, if no iteration runs.
      if (!inside.empty() && !use.is(ops::kIf) && use.input < use.reader->types.size())
        ends.push_back(use);
    }
  }
  return ends;
}

Nodes matching(const std::vector<std::string>& patterns, const Nodes& candidates, const Uses& uses,
               const onnx::WeightNotes& notes,
               const std::function<std::string(const Node&)>& excuse) {
  std::unordered_map<const Node*, Names> names;
  Names all_names;
  for (const Node* weight : uses.weights()) {
    names[weight] = aliases(*weight, uses, notes);
    std::ranges::copy(names[weight], std::back_inserter(all_names));
  }
  std::unordered_set<const Node*> matched;
  for (const std::string& pattern : patterns) {
    const Pattern wanted(pattern, all_names);
    const auto is_match = [&](const Node* weight) {
      return std::ranges::any_of(names.at(weight),
                                 [&](const auto& name) { return wanted.fits(name); });
    };
    Nodes found;
    std::ranges::copy_if(candidates, std::back_inserter(found), is_match);
    matched.insert(found.begin(), found.end());
    if (!found.empty()) continue;
    if (const auto other = std::ranges::find_if(uses.weights(), is_match);
        other != uses.weights().end()) {
      fail("the pattern {} matches only such as {}, which {}", quote(pattern),
           quote((*other)->names[0]), excuse(**other));
    }
    fail("the pattern {} matches no weight, and no node that reads one; the nearest are {}",
         quote(pattern), join(nearest(pattern, candidates, names), quote));
  }
  Nodes chosen = candidates;
  std::erase_if(chosen, [&](const Node* weight) { return !matched.contains(weight); });
  return chosen;
}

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

}  // namespace spool::train
