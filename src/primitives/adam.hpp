#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

struct AdamSettings {
  explicit AdamSettings(const Attributes& attributes);

  double beta1;
  double beta2;
  double epsilon;
  double decay;  ///< Decoupled from the gradient, as in AdamW.
};

/// The factors of one update, which are the same for every element:
/// weight' = weight * keep - rate * mean' / (sqrt(square') * correction + epsilon).
struct AdamFactors {
  AdamFactors(const AdamSettings& settings, double learning_rate, std::int64_t step);

  double keep;
  double rate;
  double correction;
};

}  // namespace spool::primitives
