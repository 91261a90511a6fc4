#pragma once

#include <set>

#include "graph/rewrite.hpp"

namespace spool {

bool is_loop(const Node& node);

/// In a loop's body: what another loop put into a list in one of its iterations. That is the one
/// with this iteration's number, or with the attribute "backward" the one as far from the end.
extern const Op kRowOfStep;

/// A loop, taken apart so that it can be put together otherwise. Its inputs, and those of its body,
/// are what it carries, the counter, the lists that collect rows, and what it captures. All but the
/// last are also its results.
class LoopParts {
 public:
  /// The node must outlive this.
  explicit LoopParts(const Node& loop);

  /// What the body reads through this value, if that is captured; and otherwise none.
  Value captured(const Value& inside) const;
  /// A new input of the body, through which it reads a value from around the loop.
  Value capture(const Value& outside);

  /// Whether the body surely runs at least once.
  bool is_entered() const;
  /// Whether every size that a node of the body mentions has one meaning, outside the loop too.
  bool has_outer_sizes(const Node& inner) const;

  enum class Sweep : std::uint8_t { kNone, kForward, kBackward };
  /// For a gather or a scatter of the body: the order in which the iterations go through the first
  /// axis of its table, if they surely meet each position there once.
  Sweep sweep_of(const Node& indexing) const;

  /// The results of the loop as it now is. What the body no longer reads is not captured.
  Values rebuilt() &&;

  std::size_t counter;
  Values inputs;
  Types types;  ///< Of the results.
  Graph body;

 private:
  const Node& loop_;
  std::unordered_map<Value, Value> captured_;
  std::set<std::string> outer_symbols_;
};

}  // namespace spool
