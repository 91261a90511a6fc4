// What compiling for training leaves in memory.
#pragma once

#include <cstdlib>
#include "compiler/pipeline.hpp"
#include "core/heap.hpp"
#include "data/spill.hpp"
#include "tape/file.hpp"

namespace spool::train {

/// As `make_tape`, but a large one is mapped from a temporary file, if there is room for one. So
/// neither the first values of the weights nor what only an export reads take memory.
inline Tape make_mapped_tape(const tape::Program& program) {
  constexpr std::size_t kLarge = std::size_t{16} << 20;
  std::size_t bytes = 0;
  for (const auto* list : {&program.constants, &program.globals}) {
    for (const tape::Stored& stored : *list) bytes += stored.elements.byte_size();
  }
  if (bytes < kLarge) return make_tape(program);
  try {
    data::Spill spill;
    tape::serialize(program, [&](std::span<const std::byte> piece) { spill.append(piece); });
    return adopt_tape(std::move(spill).finish(), "the compiled tape");
  } catch (const Error&) {
    return make_tape(program);
  }
}

/// Hands the system back the compiler's copies of the weights, which the allocator would keep.
inline Tape with_heap_trimmed(Tape tape) {
  trim_heap();
  return tape;
}

/// Zeros that take no memory, if they are many and only read.
inline Tensor untouched_zeros(DType dtype, const Shape& shape) {
  void* data = std::calloc(byte_size(dtype, shape) + 1, 1);
  if (data == nullptr) throw std::bad_alloc();
  return {dtype, shape, {data, std::free}};
}

}  // namespace spool::train
