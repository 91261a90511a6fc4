#pragma once

#include "graph/rewrite.hpp"

namespace spool {

/// One element of a tensor, by the row-major index that is its argument, as a view of rank 0.
extern const Op kElement;

/// Every symbol that the node mentions, in its bodies too.
void add_symbols(const Node& node, Symbols& symbols);

/// Whether running the graph, or a body of the node, calls the host.
bool has_effects(const Graph& graph);
bool has_effects(const Node& node);

/// Watches this thread build one graph: a function, or a body inside one. That tells a body's own
/// nodes from those around it, and gives the sizes that depend on data a place to be listed.
class Trace {
 public:
  /// Of a body, if there is a trace already. Refuses one that is deeper than max_nesting.
  Trace();
  /// Goes on with a graph: one that has only its inputs so far, or one that was finished before.
  explicit Trace(const Graph& begun);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// No size is measured as more than this, or as less than its negative, so that arithmetic on
  /// one that stands for "endless" does not overflow. No real axis is this long.
  static constexpr std::int64_t kEndless = std::int64_t{1} << 48;

  /// An element of an integer or bool tensor, by its row-major index, as a size that is read back
  /// at run time. The same element gives the same size. It may be negative.
  static Size measure(const Value& integers, std::int64_t index = 0);

  /// A symbol that nothing else has. The value whose type has it is then given to `settles`.
  static Size new_symbol();
  /// Notes that the symbol is known once the value is: as one of its axes, or a list's length.
  static void settles(const Size& symbol, const Value& value);
  /// The value that settles a symbol; none if it does not depend on data.
  static Value definition(const std::string& symbol);
  /// Whether the size has a symbol that was made while this trace ran.
  bool owns(const Size& size) const;

  /// Whether there is a trace, and the innermost began after the node of this serial was made.
  static bool began_after(std::uint64_t serial);
  /// Whether a symbol stands for something already, in this trace or one around it.
  static bool knows(const std::string& symbol);

  /// Notes that the value's node calls the host, and so must run, after those noted before.
  static void add_effect(const Value& value);

  /// Has `longer` run in the place of a branch or a loop, once the graph is finished. It computes
  /// the same results and then others, and any further inputs of it depend only on constants and
  /// sizes.
  static void extend(const Node& node, const Node& longer);
  /// What has last been put in the node's place, or else the node.
  static const Node& extended(const Node& node);

  /// Says that this trace is of a loop's body, and which value numbers its iterations.
  static void set_iteration(const Value& number) { current().iteration_ = number; }
  /// A number that differs at each use, and those of the iterations of all the loops around it.
  static std::pair<std::int64_t, Values> next_use();

  /// Gives the function those sizes that it needs.
  Graph finish(Graph function) const;
  /// The body that computes `results`. What it reads of the graph around it, constants aside,
  /// becomes further inputs after `parameters`, and is appended to `captured`.
  Graph finish_body(const Values& parameters, const Values& results, Values& captured) const;

 private:
  /// It is so many levels deeper than the innermost.
  explicit Trace(std::size_t levels);

  static Trace& current();
  std::string new_name();
  Trace& outermost();
  bool has(const Node& node) const { return goes_on_ || node.serial >= first_serial_; }
  /// With all the sizes, needed or not, and each node that was extended replaced.
  Graph completed(Graph graph) const;
  /// Leaves `graph` the sizes that it needs, and returns the outer values that it then reads.
  template <class IsOuter>
  static Values gather_sizes(Graph& graph, IsOuter is_outer);

  Trace* outer_;
  std::size_t depth_;  ///< How many bodies it is within, itself included.
  std::uint64_t first_serial_ = Node::next_serial();
  bool goes_on_ = false;
  std::size_t symbol_count_ = 0;  ///< Of the outermost trace: it numbers all of them.
  std::int64_t use_count_ = 0;    ///< Likewise.
  std::set<std::string> symbols_;
  Value iteration_;
  std::unordered_map<Value, Value> extensions_;  ///< Each node goes by its first result.
  std::vector<NamedValue> sizes_;
  std::unordered_map<std::string, Value> definitions_;  ///< The same, by symbol.
  std::unordered_map<Value, std::map<std::int64_t, Size>> measured_;
};

}  // namespace spool
