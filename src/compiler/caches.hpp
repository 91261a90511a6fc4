// Finding a function's caches: the inputs that it only appends to, and then returns.
#pragma once

#include "graph/rewrite.hpp"

namespace spool {

struct Cache {
  std::size_t input;  ///< Its position among the graph's.
  std::size_t axis;
  Value longer;    ///< What is returned.
  Value appended;  ///< The new elements.
  /// If they do not simply follow the old ones: where they go, among the rows of `longer`, as a
  /// matrix whose columns are the axes after `axis`.
  Value rows;
  std::vector<Requirement> requirements;  ///< Of the views through which the input is read.
};

/// In a lowered graph. The length of each is a free size.
std::vector<Cache> find_caches(const Graph& graph);

/// A value as the start of another along one axis, perhaps with the axes in another order.
struct Prefix {
  Value whole;
  Ints order;                             ///< The axis of `whole` that each of the value's is.
  std::vector<Requirement> requirements;  ///< Of the views between the two.
};

/// Goes back through as many views as keep the value a prefix along that axis of its own.
Prefix as_prefix(const Value& value, std::size_t axis);

}  // namespace spool
