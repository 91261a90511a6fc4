#pragma once

#include "graph/node.hpp"

namespace spool {

/// Whether its value is given, not computed: it is an input, a constant, a weight or a global.
inline bool is_leaf(const Node& node) {
  return node.is(kInput) || node.is(kGlobal) || node.is_literal();
}

}  // namespace spool
