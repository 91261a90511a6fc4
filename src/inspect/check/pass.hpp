#pragma once

#include <unordered_set>

#include "inspect/check/evaluation.hpp"
#include "inspect/check/report.hpp"

namespace spool::check {

/// What one pass has made of one function.
struct Rewriting {
  std::string function;
  std::string pass;
  Graph before;
  Graph after;
  std::unordered_map<Value, Value> heirs;  ///< As `Lineage` gives them.
};

/// Compares the values that a pass has rewritten with what they were. The values that both graphs
/// have cut them into pieces, and both forms of a piece get the operands that it had before. So no
/// difference is carried from one piece into the next, where it could grow.
class PassCheck {
 public:
  /// `earlier` is of the graph before. All must outlive this.
  PassCheck(const Rewriting& rewriting, Evaluation& earlier, Call& call,
            const Tolerance& tolerance);
  PassCheck(const PassCheck&) = delete;
  PassCheck& operator=(const PassCheck&) = delete;

  /// In the order of the graph.
  std::optional<Finding> first_difference(Stage& stage);

 private:
  /// Two values that must be equal.
  struct Pair {
    Value old;
    Value heir;
    std::string name = held_name(old);
    bool is_unrounded = false;  ///< The heir is of a wider type, and has yet to be rounded.
  };

  void pair_values();
  void pair_results(const std::vector<NamedValue>& before, const std::vector<NamedValue>& after);
  /// The nodes that compute an old value from `operands`, which are leaves or are in a pair.
  Nodes piece_of(const Value& old, Values& operands) const;
  Finding compare_pair(const Pair& pair);
  /// The same difference at the first value inside its piece that shows it, if any does.
  std::optional<Finding> look_inside(const Pair& pair);

  const Rewriting& rewriting_;
  Evaluation& earlier_;
  Call& call_;
  const Tolerance& tolerance_;
  std::vector<Pair> pairs_;
  std::unordered_set<Value> paired_;            ///< The old values.
  std::unordered_map<Value, Value> forebears_;  ///< Of each heir in a pair, the first.
  Evaluation pieces_;                           ///< Of the graph after, with those assumed.
};

}  // namespace spool::check
