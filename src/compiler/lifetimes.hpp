// Orders that let large tensors die sooner. Each takes the graph's nodes in an order that can run,
// and gives another. Neither changes a bit of any result.
#pragma once

#include "graph/rewrite.hpp"

namespace spool {

/// Whose buffer each view of a graph reads.
class Owners {
 public:
  /// The nodes must outlive this.
  explicit Owners(const Nodes& nodes);

  /// The value whose buffer this one is a view of; or itself.
  const Value& of(const Value& value) const;

 private:
  NodeTable<const Value*> owners_;
};

/// Runs each launch that makes something small from something large as soon as it can run. So a
/// weight's gradient is taken when the backward pass reaches it, whenever it is asked for.
[[nodiscard]] Nodes reduce_early(const Graph& graph, const Owners& owners, const Nodes& nodes);

/// Runs a map or a norm a second time, rather than keep its result for a product that is far ahead,
/// if what it reads is kept that long anyway. It is then listed twice, and so are its views.
[[nodiscard]] Nodes recompute_cheap(const Graph& graph, const Owners& owners, const Nodes& nodes);

}  // namespace spool
