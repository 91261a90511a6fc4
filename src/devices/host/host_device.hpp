// What the devices that compute in host memory share: a plan is a list of steps over one workspace.
#pragma once

#include <functional>

#include "devices/layout.hpp"

namespace spool::host {

/// Where a step's tensors are, this time.
struct Buffers {
  std::span<const void* const> inputs;  ///< Each at the first element of its view.
  std::span<void* const> results;
  void* scratch;
  /// While a step of several launches is measured: where it adds the time of each.
  std::span<double> shares{};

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

struct Step : MemoryNeeds {
  Body body{};
  /// How many of the run's launches it finishes: none, if it prepares for the next step.
  std::size_t launches = 1;
  std::int64_t result_offset = 0;  ///< Of the first element that it writes.
};

/// The primitive's reference loop.
Body reference_body(const RunLaunch& launch, const std::vector<Slot>& slots);

/// Many threads may execute it at once, if they may its bodies. If the steps finish the launches in
/// another order than the run's, `order` has the position in the run of each.
std::unique_ptr<Plan> make_plan(const std::vector<Slot>& slots, std::vector<Step> steps,
                                std::vector<std::size_t> order = {});

/// A device whose buffers are plain pointers.
class HostDevice : public Device {
 public:
  Buffer allocate(std::size_t bytes) override;
  DeviceTensor upload(const Tensor& tensor) override;
  Tensor download(const DeviceTensor& tensor) override;
  DeviceTensor clone(const DeviceTensor& tensor) override;
};

}  // namespace spool::host
