#pragma once

#include <spool/tensor.hpp>

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace spool {

/// Hands out aligned offsets in a workspace that does not exist yet, and learns its size.
class Arena {
 public:
  explicit Arena(std::size_t alignment = kAlignment) : alignment_(alignment) {}

  /// Takes the first of the tightest gaps that fit, or else grows.
  std::size_t take(std::size_t bytes);
  void give_back(std::size_t offset, std::size_t bytes);

  std::size_t size() const { return size_; }
  /// The part of that which has not been given back.
  std::size_t taken() const { return taken_; }

 private:
  void add_gap(std::size_t start, std::size_t end);
  /// Returns its end.
  std::size_t remove_gap(std::size_t start);

  std::size_t alignment_;
  std::map<std::size_t, std::size_t> gaps_;                  ///< From start to end. No two touch.
  std::set<std::pair<std::size_t, std::size_t>> by_length_;  ///< The length and start of each.
  std::size_t size_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace spool
