#include "core/memory.hpp"

#include <sys/mman.h>

#include <new>

namespace spool {

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
#ifndef SPOOL_SANITIZE  // A sanitizer should see the exact end.
  // Aligning by hand, in one block with the count, spares a slow call and the slivers that it
  // frees.
  if (!huge) {
    const auto block = std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment - 1);
    const auto address = reinterpret_cast<std::uintptr_t>(block.get());
    return {block, block.get() + (round_up(address, kAlignment) - address)};
  }
#endif
  const std::align_val_t alignment{huge ? kHugePage : kAlignment};
  auto* data = static_cast<std::byte*>(::operator new(bytes, alignment));
#ifdef MADV_HUGEPAGE
  if (huge) ::madvise(data, bytes, MADV_HUGEPAGE);  // Advice: it may be ignored.
#endif
  return {data, [alignment](std::byte* held) { ::operator delete(held, alignment); }};
}

}  // namespace spool
