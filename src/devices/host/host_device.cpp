#include "devices/host/host_device.hpp"

#include <algorithm>

#include "core/memory.hpp"

namespace spool::host {

Body reference_body(const RunLaunch& launch, const std::vector<Slot>& slots) {
  std::vector<TensorRef> tensors;
  for (const auto& [slot, view] : launch.inputs) {
    tensors.push_back({slots[slot].dtype, {0, view.sizes, view.strides}, nullptr});
  }
  for (const std::size_t slot : launch.results) {
    tensors.push_back({slots[slot].dtype, View::dense(slots[slot].shape), nullptr});
  }
  return [kernel = launch.kernel, arguments = launch.arguments,
          tensors = std::move(tensors)](const Buffers& buffers) mutable {
    const std::size_t inputs = buffers.inputs.size();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].data = i < inputs ? buffers.inputs[i] : buffers.results[i - inputs];
    }
    const std::span<const TensorRef> all = tensors;
    kernel->primitive->reference(
        {kernel->attributes, all.first(inputs), arguments, all.subspan(inputs)});
  };
}

Buffer HostDevice::allocate(std::size_t bytes) { return spool::allocate(bytes); }

DeviceTensor HostDevice::upload(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), tensor.storage()};
}

Tensor HostDevice::download(const DeviceTensor& tensor) {
  return {tensor.dtype, tensor.shape, tensor.buffer};
}

DeviceTensor HostDevice::clone(const DeviceTensor& tensor) {
  const std::size_t bytes = byte_size(tensor.dtype, tensor.shape);
  const std::shared_ptr<std::byte> copy = spool::allocate(bytes);
  std::copy_n(static_cast<const std::byte*>(tensor.buffer.get()), bytes, copy.get());
  return {tensor.dtype, tensor.shape, copy};
}

}  // namespace spool::host
