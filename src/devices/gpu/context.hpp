#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "devices/device.hpp"
#include "devices/gpu/driver.hpp"

namespace spool::gpu {

/// What all the sessions on one adapter share: its driver, its spare memory and its compiled
/// shaders.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(std::unique_ptr<Driver> driver) : driver_(std::move(driver)) {}

  Driver& driver() const { return *driver_; }

  /// Each device calls these when it comes and goes. Blocks are kept only while there is one.
  void attach();
  void detach();

  /// Points to a `Block`, which is kept for the next caller when it is let go. Since the queue is
  /// in order, that need not wait for the device.
  Buffer allocate(std::size_t bytes);

  /// One for each shader, compiled unless the same source has been before.
  std::vector<const Program*> programs(std::span<const Shader* const> shaders);

 private:
  void keep(std::unique_ptr<Block> block);
  /// Frees spare blocks, the largest first. The caller holds `memory_mutex_`.
  void trim(std::size_t most_bytes);

  std::unique_ptr<Driver> driver_;
  std::mutex memory_mutex_;
  std::multimap<std::size_t, std::unique_ptr<Block>> spare_;  ///< By size.
  std::size_t spare_bytes_ = 0;
  std::size_t devices_ = 0;
  std::mutex programs_mutex_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Program>> programs_;
};

inline const Block& block_of(const void* buffer) { return *static_cast<const Block*>(buffer); }

/// Identifies all that a shader's source depends on but the values of its numbers.
std::uint64_t structure_of(const Shader& shader, const Abilities& abilities);

/// What the GPUs have done in this process.
struct Counters {
  std::atomic<std::uint64_t> shaders_compiled, submissions, reads, bytes_read, bytes_written;
};
Counters& counters();

}  // namespace spool::gpu
