#pragma once

#include <array>

#include "devices/device.hpp"

namespace spool {

/// A dense copy of a view, which must lie inside the tensor, made on the device.
inline DeviceTensor copy_view(Device& device, const DeviceTensor& tensor, const View& view) {
  static const Kernel kernel{&primitives::kCopy};
  const Slot result{Slot::Role::kOutput, tensor.dtype, view.sizes, nullptr, 1};
  const std::unique_ptr<Plan> plan =
      device.plan({{{Slot::Role::kInput, tensor.dtype, tensor.shape, nullptr, 0}, result},
                   {{&kernel, {{0, bounded(view, element_count(tensor.shape))}}, {}, {1}}}});
  DeviceTensor copy{tensor.dtype, view.sizes, device.allocate(result.bytes())};
  plan->execute(std::array{tensor.buffer.get(), copy.buffer.get()},
                device.allocate(plan->workspace_bytes()).get());
  return copy;
}

}  // namespace spool
