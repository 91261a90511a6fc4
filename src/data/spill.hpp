#pragma once

#include <cstdio>
#include <vector>

#include "core/file.hpp"

namespace spool::data {

/// Collects bytes that may be too many for memory, in a file of the temporary folder that has no
/// name and so goes with the process. A few stay in memory.
class Spill {
 public:
  /// With no bound: for what Spool made itself, or whose size has been checked.
  Spill() = default;
  /// For what comes of a file: no more than max_decompressed_size. `what` is for that refusal.
  explicit Spill(const char* what) : what_(what) {}

  /// Polls for a cancel.
  void append(std::span<const std::byte> bytes);
  std::size_t size() const { return size_; }
  /// All of them, mapped.
  SharedBytes finish() &&;

 private:
  const char* what_ = nullptr;
  std::vector<std::byte> buffer_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::size_t size_ = 0;
};

}  // namespace spool::data
