#include "graph/rewrite.hpp"

#include <algorithm>
#include <unordered_set>

#include "graph/lineage.hpp"

namespace spool {
namespace {

Values results_of(const Graph& graph) {
  Values results;
  for (const NamedValue& size : graph.sizes) results.push_back(size.value);
  for (const NamedValue& output : graph.outputs) results.push_back(output.value);
  for (const NamedValue& assignment : graph.assignments) results.push_back(assignment.value);
  return results;
}

/// As `in_order`, short of the values that `is_left_out`.
template <class IsLeftOut>
Nodes walk(const Values& roots, IsLeftOut is_left_out) {
  Nodes order;
  std::pmr::monotonic_buffer_resource memory;  // Or else most of a walk is malloc.
  std::pmr::unordered_set<const Node*> seen(&memory);
  std::vector<std::pair<const Node*, std::size_t>> path;  // Each with its next input.
  const auto enter = [&](const Value& value) {
    if (!is_left_out(value) && seen.insert(&value.node()).second)
      path.emplace_back(&value.node(), 0);
  };
  for (const Value& root : roots) {
    for (enter(root); !path.empty();) {
      auto& [node, next] = path.back();
      if (next < node->inputs.size()) {
        enter(node->inputs[next++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

Nodes in_order(const Values& roots) {
  return walk(roots, [](const Value&) { return false; });
}

Nodes in_order(const Graph& graph) {
  Values roots = results_of(graph);
  roots.insert(roots.begin(), graph.inputs.begin(), graph.inputs.end());
  return in_order(roots);
}

Nodes in_order_throughout(const Graph& graph) {
  Nodes all;
  for (const Node* node : in_order(graph)) {
    for (const Graph& body : node->bodies)
      std::ranges::copy(in_order_throughout(body), std::back_inserter(all));
    all.push_back(node);
  }
  return all;
}

Readers::Readers(const Graph& graph) {
  const auto add = [&](const Value& value, const Node* reader) {
    Nodes& readers = readers_[value];
    if (readers.empty() || readers.back() != reader) readers.push_back(reader);
  };
  for (const Node* node : in_order(graph)) {
    for (const Value& input : node->inputs) add(input, node);
  }
  for (const Value& result : results_of(graph)) add(result, nullptr);
}

const Nodes& Readers::of(const Value& value) const {
  static const Nodes kNone;
  const auto found = readers_.find(value);
  return found != readers_.end() ? found->second : kNone;
}

const Value& Rewriter::now(const Value& old) const {
  const auto found = changed_.find(&old.node());
  return found != changed_.end() ? found->second[old.index()] : old;
}

Value Rewriter::rebuilt(const Node& old) const {
  if (std::ranges::all_of(old.inputs, [&](const Value& input) { return now(input) == input; }))
    return old.result();
  Values inputs = old.inputs;
  for (Value& input : inputs) input = Value(now(input));
  return remake(old, std::move(inputs));
}

Graph Rewriter::run(const Graph& graph, const Rule& rule) {
  for (const Node* old : in_order(graph)) {
    const SourceScope scope(*old);
    Values values = rule(*old, *this).values;
    if (values.empty()) {
      const Value same = rebuilt(*old);
      if (&same.node() == old) continue;
      values = same.node().results();
    }
    for (std::size_t i = 0; i < values.size(); ++i) named_after(values[i], old->result(i));
    changed_[old] = std::move(values);
  }
  Graph result = graph;
  for (Value& input : result.inputs) input = (*this)[input];
  for (NamedValue& output : result.outputs) output.value = (*this)[output.value];
  for (NamedValue& assignment : result.assignments) assignment.value = (*this)[assignment.value];
  for (NamedValue& size : result.sizes) size.value = (*this)[size.value];
  Lineage::note(graph, result, *this);
  return result;
}

Graph replace(Graph graph, std::unordered_map<Value, Value> replacements) {
  const auto is_replaced = [&](const Value& value) { return replacements.contains(value); };
  const auto update = [&](Value& value) {
    if (is_replaced(value)) value = replacements.at(value);
  };
  const Values roots = results_of(graph);
  for (const Node* old : walk(roots, is_replaced)) {
    if (std::ranges::none_of(old->inputs, is_replaced)) continue;
    Values inputs = old->inputs;
    std::ranges::for_each(inputs, update);
    const SourceScope scope(old->source);
    for (const Value& result : remake(*old, inputs).node().results()) {
      const Value before = old->result(result.index());
      replacements.emplace(before, named_after(result, before));
    }
  }
  for (auto* results : {&graph.sizes, &graph.outputs, &graph.assignments}) {
    for (NamedValue& result : *results) update(result.value);
  }
  return graph;
}

Graph run_throughout(const Graph& graph, const std::function<Graph(const Graph&)>& pass) {
  const auto is_plain = [](const Node* node) { return node->bodies.empty(); };
  if (std::ranges::all_of(in_order(graph), is_plain)) return pass(graph);
  return pass(Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (is_plain(&old)) return {};
    std::vector<Graph> bodies;
    for (const Graph& body : old.bodies) bodies.push_back(run_throughout(body, pass));
    return make_typed(*old.op, now.rebuilt(old).node().inputs, old.arguments, old.types, bodies,
                      old.attributes);
  }));
}

Graph rewrite(const Graph& graph, const std::function<Replacement(const Node&)>& rule) {
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& rewriter) {
    const Value rebuilt = rewriter.rebuilt(old);
    Replacement replacement = rule(rebuilt.node());
    if (replacement.values.empty() && &rebuilt.node() != &old)
      replacement = rebuilt.node().results();
    return replacement;
  });
}

}  // namespace spool
