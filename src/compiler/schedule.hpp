#pragma once

#include <unordered_map>

#include "graph/rewrite.hpp"

namespace spool {

/// The order in which a lowered graph runs.
struct NodeOrder {
  explicit NodeOrder(const Graph& graph);

  /// The outputs and the loops come first, so that a call that fails on its input or is cancelled
  /// has changed no global. After them, a global is updated as soon as nothing needs its old value,
  /// while its gradient is still in the cache. A node that is listed twice is computed twice.
  Nodes nodes;
  /// The launch results that can be written straight to a global, with its name.
  std::unordered_map<Value, std::string> direct_assignments;
};

}  // namespace spool
