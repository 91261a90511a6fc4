#pragma once

#include <cstdio>
#include <vector>

#include "core/file.hpp"

namespace spool::data {

/// Collects bytes that may be too many for memory, in a file of the temporary folder that has no
/// name and so goes with the process. A few stay in memory.
class Spill {
 public:
  /// Polls for a cancel.
  void append(std::span<const std::byte> bytes);
  std::size_t size() const { return size_; }
  /// All of them, mapped.
  SharedBytes finish() &&;

 private:
  std::vector<std::byte> buffer_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::size_t size_ = 0;
};

}  // namespace spool::data
