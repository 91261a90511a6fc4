#pragma once

#include <map>
#include <mutex>

#include "devices/device.hpp"

namespace spool::vm {

/// Keeps large buffers that die within the call that made them, and hands them out again. Fresh
/// memory would cost a fault for each page, in every call.
class Spares {
 public:
  /// The buffer may be let go on any thread, and after this object.
  Buffer allocate(Device& device, std::size_t bytes) {
    constexpr std::size_t kSmallest = std::size_t{64} << 10;
    if (bytes < kSmallest) return device.allocate(bytes);
    if (shelf_ == nullptr) shelf_ = std::make_shared<Shelf>();
    std::unique_lock lock(shelf_->mutex);
    const auto spare = shelf_->buffers.extract(bytes);
    lock.unlock();

    Buffer buffer = spare.empty() ? device.allocate(bytes) : spare.mapped();
    const void* address = buffer.get();
    return {address, [buffer = std::move(buffer), bytes, call = shelf_->call,
                      home = std::weak_ptr(shelf_)](const void*) {
              const std::shared_ptr<Shelf> shelf = home.lock();
              if (shelf == nullptr) return;
              const std::lock_guard guard(shelf->mutex);
              if (shelf->call == call) shelf->buffers.emplace(bytes, buffer);
            }};
  }

  void end_call() {
    if (shelf_ == nullptr) return;
    const std::lock_guard lock(shelf_->mutex);
    ++shelf_->call;
  }

  /// Frees the spares, and will not keep the buffers that are in use.
  void forget() { shelf_ = nullptr; }

 private:
  struct Shelf {
    std::mutex mutex;
    std::multimap<std::size_t, Buffer> buffers;  ///< By size.
    std::uint64_t call = 0;
  };

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace spool::vm
