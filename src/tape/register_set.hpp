#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "core/memory.hpp"

namespace spool::tape {

/// Some of a function's registers, for the analyses that follow its jumps.
class RegisterSet {
 public:
  explicit RegisterSet(std::size_t registers) : words_(ceil_div(registers, 64)) {}

  bool has(std::size_t index) const { return (words_[index / 64] & bit(index)) != 0; }
  void add(std::size_t index) { words_[index / 64] |= bit(index); }
  void remove(std::size_t index) { words_[index / 64] &= ~bit(index); }

  // Each returns whether it changed anything.
  bool intersect(const RegisterSet& other) { return combine(other, std::bit_and()); }
  bool unite(const RegisterSet& other) { return combine(other, std::bit_or()); }

  /// Appends those that `other` lacks.
  void list_without(const RegisterSet& other, std::vector<std::uint32_t>& list) const {
    for (std::uint32_t i = 0; i < words_.size(); ++i) {
      for (std::uint64_t word = words_[i] & ~other.words_[i]; word != 0; word &= word - 1)
        list.push_back(64 * i + static_cast<std::uint32_t>(std::countr_zero(word)));
    }
  }

 private:
  static std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << index % 64; }

  template <class Combine>
  bool combine(const RegisterSet& other, Combine function) {
    bool changed = false;
    for (std::size_t i = 0; i < words_.size(); ++i) {
      const std::uint64_t word = function(words_[i], other.words_[i]);
      changed |= std::exchange(words_[i], word) != word;
    }
    return changed;
  }

  std::vector<std::uint64_t> words_;
};

}  // namespace spool::tape
