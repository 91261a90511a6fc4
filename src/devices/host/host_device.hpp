// What the devices that compute in host memory share: a plan is a list of steps over one workspace.
#pragma once

#include <functional>

#include "devices/device.hpp"

namespace spool::host {

/// Where a step's tensors are, this time.
struct Buffers {
  std::span<const void* const> inputs;  ///< Each at the first element of its view.
  std::span<void* const> results;
  void* scratch;

  template <class T = float>
  const T* input(std::size_t number) const {
    return static_cast<const T*>(inputs[number]);
  }
  template <class T = float>
  T* result(std::size_t number) const {
    return static_cast<T*>(results[number]);
  }
};

using Body = std::function<void(const Buffers&)>;

struct Step {
  RunLaunch launch;
  Body body{};
  std::size_t scratch_bytes = 0;
  /// Pairs of a result and an input that may be one buffer, because the body reads each element of
  /// the input before it writes the same element of the result. The plan takes those that it can.
  std::vector<std::pair<std::size_t, std::size_t>> in_place{};
  /// Whether it touches only a part of its result when that is in place.
  bool is_update = false;
};

/// The primitive's reference loop.
Body reference_body(const RunLaunch& launch, const std::vector<Slot>& slots);

/// Gives each temporary a place in the workspace for as long as it is needed.
std::unique_ptr<Plan> make_plan(std::vector<Slot> slots, std::vector<Step> steps);

/// A device whose buffers are plain pointers.
class HostDevice : public Device {
 public:
  Buffer allocate(std::size_t bytes) override;
  DeviceTensor upload(const Tensor& tensor) override;
  Tensor download(const DeviceTensor& tensor) override;
  DeviceTensor clone(const DeviceTensor& tensor) override;
};

}  // namespace spool::host
