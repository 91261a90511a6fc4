#pragma once

#include "graph/node.hpp"

namespace spool {

/// The gradients of slices of one tensor. Those that lie side by side are concatenated, where each
/// alone would be padded to the tensor's sizes and then added to the others.
class SliceShares {
 public:
  /// Whether the node is a slice that leaves no gaps.
  static bool takes(const Node& node);

  /// In the order of the backward pass. The slice must outlive this.
  void add(const Node& slice, const Value& gradient) { parts_.push_back({&slice, gradient}); }

  /// As few shares of the tensor's gradient as will do.
  Values joined() &&;

 private:
  struct Part {
    const Node* slice;
    Value gradient;

    std::int64_t axis() const { return slice->attributes.integer("axis"); }
    const Size& start() const { return slice->arguments[0]; }
    Size end() const { return start() + slice->arguments[1]; }
  };

  std::vector<Part> parts_;
};

}  // namespace spool
