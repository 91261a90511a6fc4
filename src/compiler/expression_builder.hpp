#pragma once

#include <functional>

#include "graph/node.hpp"

namespace spool {

/// Puts an expression together, with the tensors and integers that it reads, each once.
struct ExpressionBuilder {
  /// The step that reads a tensor.
  std::uint16_t read(const Value& value);

  /// Appends the body of a map or a reduction, and returns the steps of its results. `input` gives
  /// the step that stands for each of the node's inputs.
  std::vector<std::uint16_t> append(const Node& node,
                                    const std::function<std::uint16_t(const Value&)>& input);

  Expression body;
  Values inputs;
  Sizes arguments;
};

/// The leading arguments of a map or a reduction, which are sizes and not read by its body.
std::span<const Size> shape_arguments(const Node& node);

}  // namespace spool
