#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

#include "devices/gpu/driver.hpp"
#include "devices/gpu/webgpu/api.hpp"

namespace spool::gpu::wgpu {

/// An open device and its queue, for any number of threads.
///
/// wgpu-native reports most errors by a callback, and goes on with an invalid object; but it aborts
/// if such an object is submitted. So whatever makes one calls `check` before it is used. It
/// also aborts if the driver first finds the device lost while submitting or waiting, which nothing
/// here can prevent.
class Connection {
 public:
  explicit Connection(Adapter* adapter);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  Device* device() const { return device_.get(); }
  const Limits& limits() const { return limits_; }
  bool is_software() const { return is_software_; }
  /// Whether the adapter has them, and SPOOL_WGPU_TIMESTAMPS is not 0.
  bool has_timestamps() const { return has_timestamps_; }
  double seconds_per_tick() const { return 1e-9 * api().nanoseconds_per_tick(queue_.get()); }

  /// Throws if the device is lost, or if a call of this thread's has failed since the last check.
  void check() const;

  /// Null if the device has no room.
  Owned<Buffer> try_buffer(std::uint64_t uses, std::size_t bytes);
  Owned<Buffer> buffer(std::uint64_t uses, std::size_t bytes);
  /// Frees the memory when the queue is done with it, even though bind groups refer to it.
  void destroy(Buffer* buffer);

  void submit(const std::function<void(Encoder*)>& encode);
  void write(Buffer* to, std::span<const std::byte> from);
  void read(Buffer* from, std::span<std::byte> to);
  /// Waits for all that has been submitted.
  void finish();

 private:
  Owned<Device> request_device(Adapter* adapter);

  Limits limits_{};
  bool is_software_ = false;
  bool has_timestamps_ = false;
  std::atomic<bool> is_lost_ = false;
  Owned<Device> device_;
  Owned<Queue> queue_;

  std::recursive_mutex mutex_;           ///< For the queue, and what follows.
  std::deque<std::uint64_t> submitted_;  ///< Those that may not be done.
  std::size_t bytes_written_ = 0;        ///< Since the queue was last known to be empty.
  Owned<Buffer> readable_;
};

/// The most of an adapter's limits that a driver will use.
struct Ceilings {
  std::size_t bindings = 256;  ///< Well within the entries that any bind group may have.
  std::size_t binding_bytes = std::size_t{1} << 31;
};

std::unique_ptr<Driver> make_driver(std::shared_ptr<Connection> connection,
                                    const Ceilings& ceilings = {});

}  // namespace spool::gpu::wgpu
