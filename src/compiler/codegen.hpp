#pragma once

#include "graph/node.hpp"
#include "tape/program.hpp"

namespace spool {

struct NamedGraph {
  std::string name;
  Graph graph;  ///< Lowered: with no scalar operator or expansion left.
  /// The graph before the passes. The inputs and outputs that it has give the signature their
  /// types, with the names of their axes.
  Graph original{};
};

/// One function for each graph. Functions share their globals by name, and constants that are
/// equal.
tape::Program generate(std::span<const NamedGraph> functions);

}  // namespace spool
