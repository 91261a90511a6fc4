// Reading and writing what a key picks, once it has been resolved to the axes of its tensor.
#pragma once

#include <spool/ops/index.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

/// A key with one pick for each axis of x: a number, a slice or an integer tensor.
struct Key {
  using Pick = std::variant<Slice, Size, Value>;

  explicit Key(const Value& whole) : x(whole), picks(whole.rank()) {}

  const Pick& operator[](std::int64_t axis) const { return picks[static_cast<std::size_t>(axis)]; }
  Pick& operator[](std::int64_t axis) { return picks[static_cast<std::size_t>(axis)]; }

  Value x;  ///< With the key's new axes.
  std::vector<Pick> picks;
  /// Whether the axes of the index tensors come first, and not in the place of the first of them.
  bool in_front = false;
};

/// What the key picks: a view if it has only slices and constants, and otherwise one gather.
Value picked(const Key& key);
/// The key's tensor after one scatter of `values`, which stretch to what it picks. `fold` is as in
/// `put`.
Value overwritten(const Key& key, const Value& values, const std::string& fold);

}  // namespace spool::ops
