#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "core/text.hpp"
#include "graph/node.hpp"
#include "tape/program.hpp"

namespace spool {

/// Adds to one of a tape's tables, and returns the index.
template <class T>
std::uint32_t add_to(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<std::uint32_t>(list.size() - 1);
}

/// The constants and globals that the functions share.
class Store {
 public:
  using Place = tape::Place;
  using Space = Place::Space;

  explicit Store(tape::Program& program) : program_(program) {}

  Place constant(const Node& node) {
    const Tensor& tensor = node.tensor;
    const auto [entry, is_new] = constants_[hash_of_start(tensor)].try_emplace(tensor);
    if (is_new) {
      entry->second =
          add_to(program_.constants, tape::Stored::of(held_name(node.result()), tensor));
    }
    return {Space::kConstant, entry->second};
  }

  Place global(const Node& node) {
    const auto [entry, is_new] = globals_.try_emplace(node.names[0]);
    if (is_new)
      entry->second = add_to(program_.globals, tape::Stored::of(node.names[0], node.tensor));
    return {Space::kGlobal, entry->second};
  }

  Place global(const std::string& name) const {
    if (!globals_.contains(name)) fail("the global {} is assigned but never read", quote(name));
    return {Space::kGlobal, globals_.at(name)};
  }

 private:
  static std::size_t hash_of_start(const Tensor& tensor) {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(tensor.bytes()), std::min(tensor.byte_size(), kAlignment)});
  }

  /// Does not read a tensor to compare it with itself.
  struct ByContents {
    bool operator()(const Tensor& a, const Tensor& b) const {
      if (a.dtype() != b.dtype()) return a.dtype() < b.dtype();
      if (a.shape() != b.shape()) return std::ranges::lexicographical_compare(a.shape(), b.shape());
      return a.count() > 0 && a.bytes() != b.bytes() &&
             std::memcmp(a.bytes(), b.bytes(), a.byte_size()) < 0;
    }
  };

  tape::Program& program_;
  std::unordered_map<std::size_t, std::map<Tensor, std::uint32_t, ByContents>> constants_;
  std::unordered_map<std::string, std::uint32_t> globals_;
};

}  // namespace spool
