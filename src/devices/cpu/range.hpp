#pragma once

#include <algorithm>
#include <cstdint>

namespace spool::cpu {

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;

  /// The shortest range that has all of both.
  Range covering(const Range& other) const {
    return size() == 0 ? other : Range{std::min(begin, other.begin), std::max(end, other.end)};
  }

  /// One of `parts` pieces whose sizes differ by at most `unit`, and which start on multiples of
  /// it.
  Range part(std::int64_t index, std::int64_t parts, std::int64_t unit = 1) const {
    const std::int64_t units = (size() + unit - 1) / unit;
    const auto start = [&](std::int64_t i) {
      return std::min(end, begin + (units / parts * i + std::min(i, units % parts)) * unit);
    };
    return {start(index), start(index + 1)};
  }
};

}  // namespace spool::cpu
