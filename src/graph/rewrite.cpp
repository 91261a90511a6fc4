#include "graph/rewrite.hpp"

#include <algorithm>
#include <utility>

#include "core/cancel.hpp"
#include "graph/leaf.hpp"
#include "graph/lineage.hpp"

namespace spool {

struct Readers::Table {
  struct Range {
    std::uint32_t first;
    std::uint32_t count;
  };

  Table(const Nodes& nodes, const Values& results);

  NodeTable<Range> ranges;
  Nodes readers;  ///< Those of one value are neighbours.
};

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
  NodeTable<bool> seen;
  std::vector<std::pair<const Node*, std::size_t>> path;  // Each with its next input.
  const auto enter = [&](const Value& value) {
    if (!is_left_out(value) && !std::exchange(seen[&value.node()], true))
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

/// Visits the nodes in order, and meanwhile fetches those ahead: a large graph is not in the cache.
template <class Visit>
void sweep(const Nodes& nodes, Visit visit) {
  constexpr std::size_t kAhead = 8;
  constexpr std::size_t kLine = 64;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (at + 2 * kAhead < nodes.size()) {
      const auto* far = reinterpret_cast<const std::byte*>(nodes[at + 2 * kAhead]);
      for (std::size_t i = 0; i < sizeof(Node); i += kLine) __builtin_prefetch(far + i);
      __builtin_prefetch(nodes[at + kAhead]->inputs.data());
      __builtin_prefetch(nodes[at + kAhead]->computation.get());
    }
    visit(nodes[at]);
  }
}

/// What is known of one graph.
struct Walk {
  Values inputs;
  Values results;
  Nodes nodes;
  bool has_bodies = false;
  std::shared_ptr<const Readers::Table> readers = nullptr;  ///< Null until they are asked for.

  bool is_of(const Graph& graph) const {
    std::span rest(results);
    for (const auto* list : {&graph.sizes, &graph.outputs, &graph.assignments}) {
      const auto part = rest.first(std::min(rest.size(), list->size()));
      if (!std::ranges::equal(part, *list, {}, {}, &NamedValue::value)) return false;
      rest = rest.subspan(part.size());
    }
    return rest.empty() && inputs == graph.inputs;
  }
};

thread_local std::size_t walk_sharers = 0;
thread_local std::shared_ptr<Walk> last_walk;

std::shared_ptr<Walk> walk_of(const Graph& graph) {
  if (last_walk != nullptr && last_walk->is_of(graph)) return last_walk;
  last_walk = nullptr;
  auto made = std::make_shared<Walk>(Walk{graph.inputs, results_of(graph), {}});
  Values roots = made->inputs;
  roots.insert(roots.end(), made->results.begin(), made->results.end());
  made->nodes = in_order(roots);
  made->has_bodies = std::ranges::any_of(made->nodes, [](const Node* node) {
    return node->has_own_types() && !is_leaf(*node) && !node->bodies.empty();
  });
  if (walk_sharers > 0) last_walk = made;
  return made;
}

}  // namespace

SharedWalks::SharedWalks() { ++walk_sharers; }

SharedWalks::~SharedWalks() {
  if (--walk_sharers == 0) last_walk = nullptr;
}

Nodes in_order(const Values& roots) {
  return walk(roots, [](const Value&) { return false; });
}

Nodes in_order(const Graph& graph) { return walk_of(graph)->nodes; }

Nodes in_order_throughout(const Graph& graph) {
  Nodes all;
  for (const Node* node : in_order(graph)) {
    for (const Graph& body : node->bodies)
      std::ranges::copy(in_order_throughout(body), std::back_inserter(all));
    all.push_back(node);
  }
  return all;
}

Readers::Table::Table(const Nodes& nodes, const Values& results) {
  std::vector<std::pair<Range*, const Node*>> reads;
  sweep(nodes, [&](const Node* node) {
    for (const Value& input : node->inputs) reads.emplace_back(&ranges[input], node);
  });
  for (const Value& result : results) reads.emplace_back(&ranges[result], nullptr);

  // A counting sort. The first place is left unused, so that 0 may stand for a range without one.
  for (const auto& [range, reader] : reads) ++range->count;
  readers.resize(reads.size() + 1);
  std::uint32_t next = 1;
  for (const auto& [range, reader] : reads) {
    if (range->first == 0) {
      range->first = next;
      next += std::exchange(range->count, 0);
    }
    if (range->count == 0 || readers[range->first + range->count - 1] != reader)
      readers[range->first + range->count++] = reader;
  }
}

Readers::Readers(const Graph& graph) {
  const std::shared_ptr<Walk> known = walk_of(graph);
  if (known->readers == nullptr)
    known->readers = std::make_shared<Table>(known->nodes, known->results);
  table_ = known->readers;
}

std::span<const Node* const> Readers::of(const Value& value) const {
  const auto [first, count] = table_->ranges.get(value);
  return std::span(table_->readers).subspan(first, count);
}

const Value& Rewriter::now(const Value& old) const {
  const Value& changed = changed_.get(old);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is used while the argument lives.
  return changed ? changed : old;
}

Value Rewriter::rebuilt(const Node& old) const {
  if (std::ranges::all_of(old.inputs, [&](const Value& input) { return now(input) == input; }))
    return old.result();
  Values inputs;
  inputs.reserve(old.inputs.size());
  for (const Value& input : old.inputs) inputs.push_back(now(input));
  return remake(old, std::move(inputs));
}

Graph Rewriter::run(const Graph& graph, const Rule& rule) {
  sweep(in_order(graph), [&](const Node* old) {
    poll_cancel();
    const SourceScope scope(*old);
    const auto note = [&](std::size_t index, const Value& value) {
      const Value before = old->result(index);
      changed_[before] = named_after(value, before);
    };
    const Values values = rule(*old, *this).values;
    for (std::size_t i = 0; i < values.size(); ++i) note(i, values[i]);
    if (!values.empty()) return;
    const Value same = rebuilt(*old);
    if (&same.node() == old) return;
    for (std::size_t i = 0; i < old->types.size(); ++i) note(i, same.node().result(i));
  });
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
    const SourceScope scope(*old);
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
  if (!walk_of(graph)->has_bodies) return pass(graph);
  return pass(Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (old.bodies.empty()) return {};
    std::vector<Graph> bodies;
    for (const Graph& body : old.bodies) bodies.push_back(run_throughout(body, pass));
    if (std::ranges::equal(bodies, old.bodies, is_same)) return {};
    Values inputs;
    for (const Value& input : old.inputs) inputs.push_back(now[input]);
    return make_typed(*old.op, std::move(inputs), old.arguments, old.types, std::move(bodies),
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
