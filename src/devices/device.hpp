// What the VM asks of a device. It hands over each straight run of launches, with its shapes
// settled, and gets a plan that it can execute again and again.
#pragma once

#include <spool/tensor.hpp>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "primitives/primitive.hpp"

namespace spool {

/// Memory on a device. What the pointer means is the device's business.
using Buffer = std::shared_ptr<const void>;

/// Dense, row-major elements on a device.
struct DeviceTensor {
  DType dtype = DType::kF32;
  Shape shape;
  Buffer buffer;
};

/// A tensor that a run reads or makes. Each is written at most once.
struct Slot {
  enum class Role : std::uint8_t {
    kConstant,  ///< The same buffer, with the same contents, for as long as the device lives.
    kInput,
    kLastInput,  ///< An input that nothing needs afterwards: an output may take its buffer.
    kTemporary,
    kOutput,
  };

  Role role;
  DType dtype;
  Shape shape;
  const void* constant = nullptr;  ///< The buffer of a kConstant.
  std::size_t port = 0;            ///< The position of an input or output among the ports.

  std::size_t bytes() const { return byte_size(dtype, shape); }
};

/// A view that lies within its slot.
struct SlotView {
  std::size_t slot;
  View view;
};

/// A launch that has passed its shape rule.
struct RunLaunch {
  const Kernel* kernel;  ///< Outlives the plan.
  std::vector<SlotView> inputs;
  Ints arguments;
  std::vector<std::size_t> results;
};

struct Run {
  std::vector<Slot> slots;
  std::vector<RunLaunch> launches;
};

/// What one of a run's launches took, by the device's own clock.
struct LaunchCost {
  double start = 0;  ///< In seconds, from the start of the run.
  double seconds = 0;
  std::size_t live_bytes = 0;  ///< Of the temporaries and outputs that exist meanwhile.
  bool was_awaited = false;    ///< The device has no clock, so the host waited, and timed that.
};

/// A run, ready to execute. One caller uses it at a time, and it must not outlive its device.
class Plan {
 public:
  virtual ~Plan() = default;

  /// The memory that `execute` needs for temporaries.
  virtual std::size_t workspace_bytes() const = 0;

  /// The port of the kLastInput whose buffer must also be given for this output's port, if any.
  virtual std::optional<std::size_t> overwritten_by(std::size_t output) const = 0;

  /// `ports` has the buffer of each input and output. An error names the kernel that failed.
  virtual void execute(std::span<const void* const> ports, const void* workspace) = 0;

  /// As `execute`, and gives the cost of each launch in order; or none, if the device cannot tell.
  virtual std::vector<LaunchCost> measure(std::span<const void* const> ports,
                                          const void* workspace) {
    execute(ports, workspace);
    return {};
  }
};

/// May be used from many threads at once.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Plan> plan(Run run) = 0;

  /// Uninitialised.
  virtual Buffer allocate(std::size_t bytes) = 0;
  /// Either direction may share the memory rather than copy it.
  virtual DeviceTensor upload(const Tensor& tensor) = 0;
  virtual Tensor download(const DeviceTensor& tensor) = 0;
  virtual DeviceTensor clone(const DeviceTensor& tensor) = 0;
};

}  // namespace spool
