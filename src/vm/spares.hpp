#pragma once

#include <map>
#include <mutex>

#include "devices/device.hpp"

namespace spool::vm {

/// Keeps large buffers that die within the call that made them, and hands them out again. Fresh
/// memory would cost a fault for each page, in every call. It keeps no more than has been in use at
/// once.
class Spares {
 public:
  /// The buffer may be let go on any thread, and after this object.
  Buffer allocate(Device& device, std::size_t bytes) {
    constexpr std::size_t kSmallest = std::size_t{64} << 10;
    if (bytes < kSmallest) return device.allocate(bytes);
    if (shelf_ == nullptr) shelf_ = std::make_shared<Shelf>();
    Buffer buffer = shelf_->take(bytes);
    if (buffer == nullptr) buffer = device.allocate(bytes);
    const void* address = buffer.get();
    return {address, [buffer = std::move(buffer), bytes, call = shelf_->call,
                      home = std::weak_ptr(shelf_)](const void*) {
              if (const std::shared_ptr<Shelf> shelf = home.lock()) shelf->put(buffer, bytes, call);
            }};
  }

  void end_call() {
    if (shelf_ == nullptr) return;
    const std::lock_guard lock(shelf_->mutex);
    ++shelf_->call;
    shelf_->lent = 0;
  }

  /// Frees the spares, and will not keep the buffers that are in use.
  void forget() { shelf_ = nullptr; }

 private:
  struct Shelf {
    /// Null if there is none of that size.
    Buffer take(std::size_t bytes) {
      const std::lock_guard lock(mutex);
      most_lent = std::max(most_lent, lent += bytes);
      if (const auto spare = buffers.extract(bytes)) {
        kept -= bytes;
        return spare.mapped();
      }
      while (kept > most_lent) kept -= buffers.extract(buffers.begin()).key();
      return nullptr;
    }

    void put(const Buffer& buffer, std::size_t bytes, std::uint64_t of_call) try {
      const std::lock_guard lock(mutex);
      if (of_call != call) return;
      lent -= bytes;
      buffers.emplace(bytes, buffer);
      kept += bytes;
    } catch (const std::bad_alloc&) {  // Then it is freed.
    }

    std::mutex mutex;
    std::multimap<std::size_t, Buffer> buffers;  ///< By size.
    std::size_t kept = 0;
    std::size_t lent = 0;  ///< In this call.
    std::size_t most_lent = 0;
    std::uint64_t call = 0;
  };

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace spool::vm
