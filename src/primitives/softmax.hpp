#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// Turns scores into the logarithms of their softmax. A row with a NaN or +inf, or of nothing but
/// -inf, becomes NaN.
void take_log_softmax(std::vector<double>& scores);

/// Refuses a label that is not one of the classes.
inline std::int64_t checked_label(std::int64_t label, std::int64_t classes) {
  if (label < 0 || label >= classes)
    fail("label {} is out of range for {} classes", label, classes);
  return label;
}

/// The input that may be the bias, of `attention` and of its gradient.
inline constexpr std::size_t kBias = 3, kBiasOfGradient = 4;

/// The input of `attention` that may say how many of the keys count. The others are never read.
inline constexpr std::size_t kKeyCount = 4;

inline std::int64_t keys_in_use(std::int64_t count, std::int64_t keys) {
  return std::min(std::max<std::int64_t>(count, 1), keys);
}

/// Likewise, from the first element of each input, in the host's memory.
inline std::int64_t keys_in_use(std::span<const void* const> inputs, std::int64_t keys) {
  if (inputs.size() <= kKeyCount) return keys;
  return keys_in_use(*static_cast<const std::int32_t*>(inputs[kKeyCount]), keys);
}

}  // namespace spool::primitives
