// The gradient of a branch is a branch, and that of a loop is a loop that runs backward. Each body
// is differentiated once. The original then also gives what was carried, what products gave and
// what the host said; from those, the gradient computes the rest of the body again.
#pragma once

#include "compiler/autodiff.hpp"

namespace spool {

/// A body and its gradient.
class Reversal {
 public:
  using Arguments = std::unordered_map<Value, Value>;

  /// `differentiate` gives gradients, of the body's own values and of new inputs. The first
  /// `changing` inputs of the body will be gone by the time that those are computed.
  Reversal(const Graph& body, std::size_t changing, const std::function<Values()>& differentiate);

  /// Writes the gradients here, given the inputs that they read and a value for each of `saved`.
  Values operator()(Arguments arguments, const Values& kept) const;

  /// Which of `saved` a gradient is, if it is just one of those.
  std::optional<std::size_t> saved_as(std::size_t gradient) const;

  Graph forward;  ///< With the sizes that either direction needs.
  Values saved;   ///< The values of `forward` that the gradients need.

 private:
  void choose_saved(const Graph& both, std::size_t changing);

  Graph backward_;
  Values stand_ins_;
};

/// Whether its type means something outside the body, and leaves room for an axis of steps.
bool can_leave(const Value& value, const Graph& body);
[[nodiscard]] Graph without_unneeded_sizes(const Graph& graph);

/// The gradient rules. Each extends the node, to keep what the gradient needs.
Values grad_of_branch(const Backward& b);
Values grad_of_loop(const Backward& b);

}  // namespace spool
