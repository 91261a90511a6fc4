#include "devices/arena.hpp"

#include "core/error.hpp"
#include "core/memory.hpp"

namespace spool {

std::size_t Arena::take(std::size_t bytes) {
  if (bytes == 0) return 0;
  bytes = round_up(bytes, alignment_);
  taken_ += bytes;
  const auto length = [](auto gap) { return gap->second - gap->first; };
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (length(gap) >= bytes && (best == gaps_.end() || length(gap) < length(best))) best = gap;
  }
  if (best != gaps_.end()) {
    const auto [start, end] = *best;
    gaps_.erase(best);
    if (start + bytes < end) gaps_[start + bytes] = end;
    return start;
  }

  std::size_t start = size_;
  if (!gaps_.empty() && gaps_.rbegin()->second == size_) {
    start = gaps_.rbegin()->first;
    gaps_.erase(start);
  }
  if (__builtin_add_overflow(start, bytes, &size_)) fail("the workspace is larger than any memory");
  return start;
}

void Arena::give_back(std::size_t offset, std::size_t bytes) {
  if (bytes == 0) return;
  std::size_t end = offset + round_up(bytes, alignment_);
  taken_ -= end - offset;
  if (auto next = gaps_.extract(end)) end = next.mapped();
  const auto after = gaps_.lower_bound(offset);
  if (after != gaps_.begin() && std::prev(after)->second == offset)
    offset = std::prev(after)->first;
  gaps_[offset] = end;
}

}  // namespace spool
