// Reverse-mode differentiation: each node's rule turns the gradients of its results into more
// graph. Gradients have no names on their axes. The nodes that are differentiated stay as they are.
// The gradient of a list is a list, and that of codes or of floats under 16 bits is in f32.
#pragma once

#include <unordered_set>

#include "compiler/slice_shares.hpp"
#include "graph/rewrite.hpp"

namespace spool {

/// Takes gradients from some values back to others.
class Backpropagation {
 public:
  /// `is_one_step` says that this is a loop's body, whose gradients should touch only the slices
  /// that it reads.
  Backpropagation(const Values& ys, const Values& xs, bool is_one_step = false);

  /// Whether it is floats or codes that depend on any of `xs`. Nothing else costs any backward
  /// work.
  bool varies(const Value& value) const { return varying_.contains(value); }
  /// Adds to a value's gradient.
  void add(const Value& value, const Value& share);
  void run() { run(nodes_); }
  /// Zeros, where nothing has been added. Refuses one that would pass through the host.
  Value gradient(const Value& value) const;

 private:
  void find_varying(const Nodes& nodes);
  void run(const Nodes& nodes);
  void join_slices_of(const Node& node);
  void propagate(const Node& node);
  Values shares_of(const Backward& b);
  Values unknown_shares(const Node& call);
  void propagate_through_expansion(const Backward& backward);

  bool is_one_step_;
  Nodes nodes_;
  std::unordered_set<Value> varying_;
  std::unordered_map<Value, Value> gradients_;
  /// What has yet to be added to those, once all of a value's readers have been met.
  std::unordered_map<Value, SliceShares> slices_;
  /// Inputs that stand for gradients which only the host could know, and are named after its
  /// import. It is no error if they lead nowhere.
  std::unordered_set<Value> unknown_;
};

/// Whether a value of this type may have a gradient when it enters or leaves a body.
bool may_hold_reals(DType dtype);
Type gradient_type(const Value& value);
Value zero_gradient(const Value& value);
/// Whether it is zeros but for some slices, as the gradient of a gather is.
bool is_sparse(const Node& share);
/// The sum of two gradients of one value. The first may be none.
Value plus(const Value& total, const Value& share);
/// A gradient has the sizes of its value, though they may be written in other symbols.
Value with_sizes_of(const Value& gradient, const Value& value);

}  // namespace spool
