#include "devices/arena.hpp"

#include "core/error.hpp"
#include "core/memory.hpp"

namespace spool {

std::size_t Arena::take(std::size_t bytes) {
  if (bytes == 0) return 0;
  bytes = round_up(bytes, alignment_);
  taken_ += bytes;
  if (const auto best = by_length_.lower_bound({bytes, 0}); best != by_length_.end()) {
    const std::size_t start = best->second;
    const std::size_t end = remove_gap(start);
    if (start + bytes < end) add_gap(start + bytes, end);
    return start;
  }

  std::size_t start = size_;
  if (!gaps_.empty() && gaps_.rbegin()->second == size_) {
    start = gaps_.rbegin()->first;
    remove_gap(start);
  }
  if (__builtin_add_overflow(start, bytes, &size_)) fail("the workspace is larger than any memory");
  return start;
}

void Arena::give_back(std::size_t offset, std::size_t bytes) {
  if (bytes == 0) return;
  std::size_t end = offset + round_up(bytes, alignment_);
  taken_ -= end - offset;
  if (gaps_.contains(end)) end = remove_gap(end);
  const auto after = gaps_.lower_bound(offset);
  if (after != gaps_.begin() && std::prev(after)->second == offset) {
    offset = std::prev(after)->first;
    remove_gap(offset);
  }
  add_gap(offset, end);
}

void Arena::add_gap(std::size_t start, std::size_t end) {
  gaps_.emplace(start, end);
  by_length_.emplace(end - start, start);
}

std::size_t Arena::remove_gap(std::size_t start) {
  const std::size_t end = gaps_.extract(start).mapped();
  by_length_.erase({end - start, start});
  return end;
}

}  // namespace spool
