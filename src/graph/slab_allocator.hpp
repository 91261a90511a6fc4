#pragma once

#include <atomic>
#include <cstddef>
#include <new>
#include <utility>

namespace spool {

/// Lays objects out one after another, in slabs that are each freed with their last object.
///
/// A pass makes its nodes in order, and the next one reads them and frees them in order. From the
/// heap they would be ever more scattered, and on a large graph each would be a miss in the cache.
template <class T>
class SlabAllocator {
 public:
  using value_type = T;

  SlabAllocator() = default;
  template <class Other>
  explicit SlabAllocator(const SlabAllocator<Other>& /*other*/) {}

  /// One object at a time, as `std::allocate_shared` asks.
  T* allocate(std::size_t /*count*/) {
    thread_local Cursor cursor;
    if (cursor.used == kCells) cursor.open();
    Cell& cell = cursor.slab->cells[cursor.used++];
    cell.slab = cursor.slab;
    return reinterpret_cast<T*>(cell.bytes);
  }

  void deallocate(T* object, std::size_t /*count*/) {
    reinterpret_cast<Cell*>(object)->slab->release(1);
  }

  bool operator==(const SlabAllocator&) const = default;

 private:
#ifdef __SANITIZE_ADDRESS__  // Which should see each object's end.
  static constexpr std::size_t kCells = 1;
#else
  static constexpr std::size_t kCells = 64;
#endif

  struct Slab;
  struct Cell {
    alignas(T) std::byte bytes[sizeof(T)];
    Slab* slab;
  };

  struct Slab {
    std::atomic<std::size_t> unreleased = kCells;
    Cell cells[kCells];

    void release(std::size_t count) {
      if (unreleased.fetch_sub(count, std::memory_order_acq_rel) == count) delete this;
    }
  };

  /// Holds the cells of a slab that are yet to be handed out.
  struct Cursor {
    Cursor() = default;
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor() {
      if (used < kCells) slab->release(kCells - std::exchange(used, kCells));
    }

    void open() {
      slab = new Slab;  // Not zeroed.
      used = 0;
    }

    Slab* slab = nullptr;
    std::size_t used = kCells;
  };
};

}  // namespace spool
