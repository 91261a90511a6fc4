// Walking and rebuilding graphs. Only bodies are entered by recursion, and max_nesting bounds
// those, so a chain of nodes may be of any length.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "core/hash.hpp"
#include "graph/node_table.hpp"

/// Values that were made one after another get neighbouring buckets, which spares the cache.
template <>
struct std::hash<spool::Value> {
  std::size_t operator()(const spool::Value& value) const {
    return value.node().serial + (value.index() << 24);
  }
};

namespace spool {

using Nodes = std::vector<const Node*>;

/// Every node that the roots need, each after its inputs. The roots keep them alive.
Nodes in_order(const Values& roots);
/// The inputs first, then what the sizes need, the outputs, and the assignments, each in turn. So a
/// size is settled before any node that mentions it.
Nodes in_order(const Graph& graph);
/// Likewise, with the nodes of each body before its owner. A constant is listed in each that has
/// it.
Nodes in_order_throughout(const Graph& graph);

/// While one lives, this thread remembers the order and the readers of the last graph that it
/// walked, and keeps that graph alive. So passes that change nothing share one walk.
class SharedWalks {
 public:
  SharedWalks();
  SharedWalks(const SharedWalks&) = delete;
  SharedWalks& operator=(const SharedWalks&) = delete;
  ~SharedWalks();
};

/// Who reads each value of a graph.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  /// Each reader once, in order. Null stands for the graph's sizes, outputs and assignments.
  std::span<const Node* const> of(const Value& value) const;
  bool is_sole(const Value& value) const { return of(value).size() == 1; }

  struct Table;

 private:
  std::shared_ptr<const Table> table_;
};

/// What a rule puts in the place of a node's results: nothing, one value, or one for each.
struct Replacement {
  // NOLINTBEGIN(google-explicit-constructor)
  Replacement() = default;
  Replacement(const Value& value) : values(value ? Values{value} : Values{}) {}
  Replacement(Values all) : values(std::move(all)) {}
  // NOLINTEND(google-explicit-constructor)

  Values values;
};

/// Rebuilds a graph from its leaves up. The nodes that a rule makes get the source of the node that
/// they replace, and the values get its names. It may be cancelled at any node.
class Rewriter {
 public:
  /// Given a node of the old graph, whose inputs have been rewritten.
  using Rule = std::function<Replacement(const Node& old, const Rewriter&)>;

  Graph run(const Graph& graph, const Rule& rule);

  /// What has become of a value of the old graph.
  Value operator[](const Value& old) const { return now(old); }
  /// The node on its rewritten inputs: the same node if they have not changed.
  Value rebuilt(const Node& old) const;

 private:
  const Value& now(const Value& old) const;

  NodeTable<Value> changed_;  ///< No value for one that is left as it is.
};

/// For a rule that needs nothing of the old graph: it is given each node already rebuilt.
[[nodiscard]] Graph rewrite(const Graph& graph,
                            const std::function<Replacement(const Node&)>& rule);

/// The graph with these values put in the place of others. What only those needed is not visited.
[[nodiscard]] Graph replace(Graph graph, std::unordered_map<Value, Value> replacements);

/// Runs a pass on every body in the graph, innermost first, and then on the graph itself.
[[nodiscard]] Graph run_throughout(const Graph& graph,
                                   const std::function<Graph(const Graph&)>& pass);

}  // namespace spool
