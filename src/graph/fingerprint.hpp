#pragma once

#include "graph/node.hpp"

namespace spool {

/// Identifies what a graph computes, and the names that its messages would use. The elements of its
/// own constants are left out, so it serves to find the code for a graph that takes them as inputs.
std::uint64_t fingerprint(const Graph& graph);

}  // namespace spool
