// What the GPU device needs of WebGPU or CUDA: memory, a compiler, and one queue, in whose order
// all work is done. Many threads may use a driver at once. Every failure is an `Error`.
#pragma once

#include <memory>

#include "devices/device.hpp"
#include "devices/gpu/codegen/dialects.hpp"

namespace spool::gpu {

/// Memory on the device. Destroying it frees it, once the work that has been queued is done.
struct Block {
  virtual ~Block() = default;

  std::size_t bytes = 0;
  std::uint64_t serial = 0;  ///< No two blocks of a process have the same.
};

/// Both numbers are multiples of `kMemoryAlignment`, and the second is not 0.
struct Region {
  const Block* block;
  std::size_t offset;
  std::size_t bytes;
};

/// A compiled shader.
struct Program {
  virtual ~Program() = default;
};

struct Source {
  const Shader* shader;
  std::string text;
};

struct Dispatch {
  const Shader* shader;  ///< Without its text.
  const Program* program;
  std::vector<Region> regions;  ///< One for each of the shader's memories.
};

/// Dispatches that are ready to be queued, as one submission, any number of times. One thread uses
/// it at a time. It is not run after any of its blocks is gone, but may be destroyed then.
struct Recording {
  virtual ~Recording() = default;

  virtual void run() = 0;
  /// Runs, waits, and gives the times of each dispatch; or none, if the driver cannot tell.
  virtual std::vector<LaunchCost> measure() {
    run();
    return {};
  }
};

class Driver {
 public:
  virtual ~Driver() = default;

  virtual const Abilities& abilities() const = 0;

  /// Null if the device has no room.
  virtual std::unique_ptr<Block> allocate(std::size_t bytes) = 0;
  // Each starts at the start of its blocks, and may touch their padding.
  /// The caller's memory is free again when it returns.
  virtual void write(const Block& to, std::span<const std::byte> from) = 0;
  /// Waits for all that has been queued.
  virtual void read(const Block& from, std::span<std::byte> to) = 0;
  virtual void copy(const Block& from, const Block& to, std::size_t bytes) = 0;

  virtual std::unique_ptr<Program> compile(const Source& source) = 0;
  virtual std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) = 0;
};

struct Adapter {
  std::string name;
  std::string details;  ///< Its kind, memory and driver, for people.
  bool is_software = false;
};

/// One way to reach GPUs. Its library is loaded when it is first asked for anything; where that or
/// any adapter is missing, the error says what to install.
struct Backend {
  std::string_view name;
  /// The best first.
  std::vector<Adapter> (*adapters)();
  std::unique_ptr<Driver> (*open)(std::size_t adapter);
};

extern const Backend kWebGpu, kCuda;

}  // namespace spool::gpu
