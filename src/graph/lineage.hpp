#pragma once

#include "graph/rewrite.hpp"

namespace spool {

/// While one lives, it follows the values of a graph through this thread's rewritings of that
/// graph, of the result, and so on. Those of other graphs, such as its bodies, are passed over.
class Lineage {
 public:
  explicit Lineage(const Graph& graph);
  Lineage(const Lineage&) = delete;
  Lineage& operator=(const Lineage&) = delete;
  ~Lineage();

  /// For each value, that which has been said to equal it. The latest graph may have no use for it.
  const std::unordered_map<Value, Value>& heirs() const { return heirs_; }

  /// Called by the rewriter that has made `after` of `before`.
  static void note(const Graph& before, const Graph& after, const Rewriter& rewriter);

 private:
  Lineage* outer_;
  Graph latest_;
  std::unordered_map<Value, Value> heirs_;
};

/// Whether two graphs are made of the very same nodes.
bool is_same(const Graph& a, const Graph& b);

}  // namespace spool
