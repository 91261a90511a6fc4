// How the source of a node, a kernel or a step tells the backward pass from the forward one.
#pragma once

#include <string>
#include <string_view>

namespace spool {

inline constexpr std::string_view kBackwardSuffix = " (backward)";

inline bool is_backward(std::string_view source) { return source.ends_with(kBackwardSuffix); }

/// The model's own name for the node.
inline std::string_view forward_source(std::string_view source) {
  if (is_backward(source)) source.remove_suffix(kBackwardSuffix.size());
  return source;
}

/// The source of what computes the node's gradient, of any order. No source stays none.
inline std::string backward_source(std::string_view source) {
  return source.empty() ? "" : std::string(forward_source(source)).append(kBackwardSuffix);
}

}  // namespace spool
