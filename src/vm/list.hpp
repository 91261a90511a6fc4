#pragma once

#include "devices/device.hpp"

namespace spool::vm {

/// The tensors in a list register. It is a value, and yet copying one or appending to it takes
/// constant time: lists share a vector, of which each sees only its own first items. For one
/// thread.
class List {
 public:
  List() = default;
  explicit List(std::vector<DeviceTensor> items);

  std::span<const DeviceTensor> items() const;
  /// All that it keeps alive: its items, and those of the longer lists that share them.
  std::span<const DeviceTensor> storage() const;

  /// Whether `with` at that position shares the items, where otherwise it copies them.
  bool appends_in_place(std::int64_t position) const;

  // A negative position counts from the end. Each refuses one that is out of range.
  const DeviceTensor& at(std::int64_t position) const;
  /// The position may be `tape::kListEnd`.
  List with(DeviceTensor tensor, std::int64_t position) const;
  List without(std::int64_t position) const;

 private:
  std::ptrdiff_t index(std::int64_t position, std::int64_t last) const;

  std::shared_ptr<std::vector<DeviceTensor>> shared_;
  std::int64_t count_ = 0;
};

}  // namespace spool::vm
