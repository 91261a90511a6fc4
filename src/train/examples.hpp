#pragma once

#include <spool/runtime.hpp>

#include <span>

namespace spool::train {

/// Inputs and their targets, which lie along one axis of each tensor.
struct Examples {
  /// Refuses tensors that disagree on the number of examples, or have none. The axis is the one
  /// that a port calls "batch", or else the first. The target's port is the last.
  Examples(NamedTensors all_inputs, Tensor all_targets, std::span<const Port> ports = {});

  std::int64_t count() const { return target.shape()[axes.back()]; }

  /// 0, 1, 2 and so on, for all of them.
  std::vector<std::int64_t> in_sequence() const;

  /// Copies of these examples.
  Examples take(std::span<const std::int64_t> which) const;

  NamedTensors inputs;
  Tensor target;
  std::vector<std::size_t> axes;  ///< Of each input, and then of the target.
};

/// Calls `visit(batch)` for each `size` examples of `order`. The last batch may be smaller.
template <class Visit>
void for_each_batch(const Examples& examples, std::span<const std::int64_t> order,
                    std::int64_t size, Visit visit) {
  if (size < 1) throw Error("the batch size must be at least 1, not " + std::to_string(size));
  while (!order.empty()) {
    const std::size_t count = std::min(order.size(), static_cast<std::size_t>(size));
    visit(examples.take(order.first(count)));
    order = order.subspan(count);
  }
}

}  // namespace spool::train
