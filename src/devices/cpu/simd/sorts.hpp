// The kernels that find and check positions.
#pragma once

#include <spool/tensor.hpp>

#include "devices/cpu/simd/kernels.hpp"

namespace spool::cpu::simd {

/// Asks for the positions of a row's first elements in sorted order. The row has under 2³² of them.
struct SortedRow {
  const void* x;
  std::int64_t width;
  bool descending;
  std::int64_t* positions;
  std::int64_t wanted;
  void* scratch;  ///< For four elements, `room` times.

  /// How many candidates are held at a time.
  static std::int64_t room(std::int64_t width, std::int64_t wanted) {
    return width < 2 * wanted + 16 ? width : 2 * wanted + 16;
  }
};

struct IndexKernels {
  using Sort = void (*)(const SortedRow& row);
  /// For elements of 32 or 64 bits.
  Sort (*find_sort)(DType dtype);
  /// Whether all are from 0 up to `size`.
  bool (*are_positions)(const std::int64_t* indices, std::int64_t count, std::int64_t size);
};

}  // namespace spool::cpu::simd
