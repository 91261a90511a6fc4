#pragma once

#include "graph/node.hpp"

namespace spool::ops {

struct AdamOptions {
  double beta1;
  double beta2;
  double epsilon;
  double decay;  ///< Decoupled from the gradient, as in AdamW.
};

/// The next `state`: the weight, the mean of its gradients, and the mean of their squares. `rate`
/// is f32[]. `step` is i64[] and counts from 1; step 0 changes nothing.
inline Values adam(const std::array<Value, 3>& state, const Value& gradient, const Value& rate,
                   const Value& step, const AdamOptions& options) {
  static const Op op{.name = "adam", .primitive = &primitives::kAdam};
  const Attributes attributes{{"beta1", options.beta1},
                              {"beta2", options.beta2},
                              {"epsilon", options.epsilon},
                              {"decay", options.decay}};
  return make(op, {state[0], state[1], state[2], gradient, rate, step}, attributes)
      .node()
      .results();
}

}  // namespace spool::ops
