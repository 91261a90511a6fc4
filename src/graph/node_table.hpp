#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "graph/node.hpp"

namespace spool {

/// A `T` for every node or every value, which is `T{}` until it is set. A node stands for its first
/// result. The table keeps no node alive, and references into it last as long as it does.
///
/// Entries lie in pages, by their nodes' serials. A pass meets nodes in about the order in which
/// they were made, so it stays in the cache on a graph of any size, as with a hash it would not.
template <class T>
class NodeTable {
 public:
  T& operator[](const Node* node) { return entry(*node, 0); }
  T& operator[](const Value& value) { return entry(value.node(), value.index()); }

  /// These add nothing to the table. The node may be null.
  const T& get(const Node* node) const { return node != nullptr ? find(*node, 0) : none_; }
  const T& get(const Value& value) const { return find(value.node(), value.index()); }

 private:
  static constexpr std::size_t kPerPage =
      std::bit_floor(std::clamp<std::size_t>(512 / sizeof(T), 1, 64));

  struct Page {
    std::uint64_t number;
    std::size_t result;

    bool operator==(const Page&) const = default;
  };
  struct Hash {
    std::size_t operator()(const Page& page) const noexcept {
      return page.number + (page.result << 24);
    }
  };

  T& entry(const Node& node, std::size_t result) {
    return pages_[{node.serial / kPerPage, result}][node.serial % kPerPage];
  }

  const T& find(const Node& node, std::size_t result) const {
    const auto page = pages_.find({node.serial / kPerPage, result});
    return page != pages_.end() ? page->second[node.serial % kPerPage] : none_;
  }

  std::unordered_map<Page, std::array<T, kPerPage>, Hash> pages_;
  T none_{};
};

}  // namespace spool
